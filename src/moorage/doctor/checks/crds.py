"""The custom resource definitions."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import yaml

from moorage.dialects.crds import definitions
from moorage.doctor.facts import Facts
from moorage.doctor.findings import Ailment, Finding, Status, known

_APPLY = "Run: moorage crds | kubectl apply --server-side --force-conflicts -f -"
MISSING = Ailment(Status.FAILED, "crd-missing", "CRDs are not installed.", _APPLY)
NOT_ESTABLISHED = Ailment(
    Status.FAILED,
    "crd-not-established",
    "The API server does not serve these CRDs.",
    "`kubectl describe crd NAME` says why. Usually another CRD has taken one of its names: remove that one.",
)
DIFFERENT = Ailment(
    Status.FAILED,
    "crd-different",
    "CRDs differ from this version's, so the API server may drop or refuse fields.",
    f"Use the `moorage` of the version that the cluster runs. {_APPLY}",
)


@cache
def expected() -> Mapping[str, Any]:
    """Each one's spec, by its name."""
    return {crd["metadata"]["name"]: crd["spec"] for crd in yaml.safe_load_all(definitions())}


def installed(facts: Facts) -> Iterator[Finding]:
    found, wanted = known(facts.definitions), expected()
    yield from MISSING.of(wanted.keys() - found.keys())
    yield from NOT_ESTABLISHED.of(name for name, crd in found.items() if not crd.status.holds("Established"))
    yield from DIFFERENT.of(
        f"{name} at {path}"
        for name, crd in found.items()
        for key in ("scope", "versions")
        if (path := _difference(wanted[name][key], crd.spec.get(key), f"spec.{key}"))
    )


def _difference(wanted: object, found: object, path: str) -> str:
    """Where they first differ. The API server leaves out what is false or empty."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        parts = [(wanted.get(key), found.get(key), f"{path}.{key}") for key in wanted | found]
    elif isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
        parts = [(each, found[index], f"{path}[{index}]") for index, each in enumerate(wanted)]
    else:
        return "" if wanted == found or (found is None and (wanted is False or wanted in ("", []))) else path
    return next(filter(None, (_difference(*part) for part in parts)), "")
