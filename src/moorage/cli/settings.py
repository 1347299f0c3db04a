"""Turns the options that say which cluster Moorage sees into settings."""

from pathlib import Path

from moorage.cli.device_config import load_catalog
from moorage.scheduler.settings import DEFAULT_NAME, Settings


def cluster_settings(
    names: list[str] | None, device_config: Path | None, xpu_templates: Path | None, node_selector: str
) -> Settings:
    catalog = load_catalog(device_config, xpu_templates)
    return Settings(names=tuple(names or [DEFAULT_NAME]), catalog=catalog, node_selector=node_selector)
