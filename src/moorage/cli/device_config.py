"""The `--device-config` option."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.hami.config import read_device_config
from moorage.dialects.xpu.config import with_xpu_templates
from moorage.model.errors import InvalidInput

DeviceConfig = Annotated[
    Path | None,
    typer.Option("--device-config", help="HAMi's device-config.yaml, or its ConfigMap. Default: its chart's values."),
]


def load_catalog(device_config: Path | None, xpu_templates: Path | None = None) -> Catalog:
    catalog = _load(device_config, read_device_config) if device_config else DEFAULT_CATALOG
    return _load(xpu_templates, partial(with_xpu_templates, catalog)) if xpu_templates else catalog


def _load(path: Path, read: Callable[[str], Catalog]) -> Catalog:
    try:
        return read(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except (InvalidInput, UnicodeDecodeError) as error:
        raise InvalidInput(f"cannot use {path}: {error}") from None
