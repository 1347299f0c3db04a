"""The `--device-config` option."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli.files import parse_file
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.hami.config import read_device_config
from moorage.dialects.xpu.config import with_xpu_templates

DeviceConfig = Annotated[
    Path | None,
    typer.Option("--device-config", help="HAMi's device-config.yaml, or its ConfigMap. Default: its chart's values."),
]


def load_catalog(device_config: Path | None, xpu_templates: Path | None = None) -> Catalog:
    catalog = parse_file(device_config, read_device_config) if device_config else DEFAULT_CATALOG
    return parse_file(xpu_templates, partial(with_xpu_templates, catalog)) if xpu_templates else catalog
