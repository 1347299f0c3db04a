"""The chart's files that come from the code. `python -m tests.chart.generated` writes them again."""

import json
from pathlib import Path

import yaml

from moorage.dialects.admission.configuration import configuration
from moorage.dialects.admission.triggers import triggers_of
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.crds import definitions
from moorage.dialects.hami import keys as hami
from moorage.dialects.xpu import keys as xpu
from tests.support.helm import CHART

ALERTS = CHART.parents[1] / "examples" / "monitoring" / "alerts.yaml"
_HEADER = "# Written by `python -m tests.chart.generated`.\n"


def files() -> dict[Path, str]:
    texts = {
        "crds.yaml": definitions(),
        "names.yaml": yaml.safe_dump(_names(), width=110),
        "alerts.yaml": ALERTS.read_text(),
    }
    return {CHART / "files" / name: _HEADER + text for name, text in texts.items()}


def _names() -> dict:
    triggers = triggers_of(DEFAULT_CATALOG)
    resources = sorted(triggers.unless_zero)
    (condition,) = configuration(DEFAULT_CATALOG, {})["webhooks"][0]["matchConditions"]
    return {
        "resources": resources,
        "xpuResources": sorted(triggers.always),
        "otherResources": sorted({vendor.priority for vendor in DEFAULT_CATALOG.vendors} - {""}),
        "foreignKeys": sorted(DEFAULT_CATALOG.output_keys),
        "foreignRecords": sorted({vendor.record for vendor in DEFAULT_CATALOG.vendors} - {""} | {hami.NODE, xpu.NODE}),
        "nodeLocks": [hami.LOCK, xpu.LOCK],
        "webhookCondition": condition["expression"].replace(json.dumps(resources), "RESOURCES"),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
