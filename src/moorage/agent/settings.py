"""The agent's settings file: defaults, overridden for some nodes, and for some devices."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from moorage.agent.ascend import AscendSettings
from moorage.agent.nvidia import NvidiaSettings
from moorage.agent.platform import Sharing
from moorage.dialects.names import is_label_key
from moorage.dialects.settings import load
from moorage.drivers.protocol import Found
from moorage.inputs.files import read_file
from moorage.model.errors import InvalidInput

_Slots = Annotated[int, Meta(ge=1, le=100)]
_Scaling = Annotated[float, Meta(ge=0.01, le=100)]


class _Section(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    pass


class DeviceSettings(_Section, frozen=True, kw_only=True):
    match: tuple[int | str, ...]  # Indexes, ids or model names.
    excluded: bool | None = None
    slots: _Slots | None = None
    dedicated: bool | None = None
    memory_scaling: _Scaling | None = None
    core_scaling: _Scaling | None = None


class HealthSettings(_Section, frozen=True, kw_only=True):
    reset: bool = False  # Hot reset of idle devices.
    policy_config_map: Annotated[str, Meta(pattern=r"^[a-z0-9-]+/[a-z0-9.-]+\Z")] = "kube-system/moorage-fault-policy"
    ascend_records: bool = False


class Settings(_Section, frozen=True, kw_only=True):
    handoff: Literal["cdi", "directory"] = "directory"
    slots: _Slots = 10
    dedicated: bool = False
    memory_scaling: _Scaling = 1
    core_scaling: _Scaling = 1
    devices: tuple[DeviceSettings, ...] = ()
    resources: dict[str, str] = {}  # The name to offer in place of each usual one.
    health: HealthSettings = field(default_factory=HealthSettings)
    nvidia: NvidiaSettings = field(default_factory=NvidiaSettings)
    ascend: AscendSettings = field(default_factory=AscendSettings)

    def sharing_of(self, found: Found) -> Sharing | None:
        """None for a device that is excluded. Later entries win."""
        names = Sharing.__struct_fields__
        values = {name: getattr(self, name) for name in names} | {"excluded": False}
        for entry in self.devices:
            if not {str(found.index), found.id, found.model}.isdisjoint(map(str, entry.match)):
                values |= {name: value for name in values if (value := getattr(entry, name)) is not None}
        sharing = Sharing(**{name: values[name] for name in names})
        return None if values["excluded"] else replace(sharing, slots=1) if sharing.dedicated else sharing

    def without_exclusions(self) -> "Settings":
        return replace(self, devices=tuple(replace(entry, excluded=None) for entry in self.devices))


class _Chooser(Struct, frozen=True):
    names: tuple[str, ...] = ()
    labels: dict[str, str] = {}


def read_settings(text: str, node: str, labels: Mapping[str, str]) -> Settings:
    """Every node's entry is checked, so that a mistake shows on whichever node reads it first."""
    document = load(text, "agent.yaml") if text.strip() else {}
    entries = _convert(document.pop("nodes", None) or [], list[dict[str, Any]], "nodes")
    settings = _settings(document, "")
    chosen = document
    for index, entry in enumerate(entries):
        where = f"nodes[{index}]"
        chooser = _convert({key: entry.pop(key) for key in _Chooser.__struct_fields__ if key in entry}, _Chooser, where)
        if not (chooser.names or chooser.labels):
            raise InvalidInput(f"{where} must choose its nodes by names or by labels")
        _settings(_merged(document, entry), where)
        if (not chooser.names or node in chooser.names) and chooser.labels.items() <= labels.items():
            settings = _settings(chosen := _merged(chosen, entry), where)
    return settings


def load_settings(file: Path | None, node: str, labels: Mapping[str, str], last: Settings | None = None) -> Settings:
    """`last` are those of a running agent. An empty file does not undo them, since it may be half written."""
    try:
        text = read_file(file).decode("utf-8-sig") if file else ""
        if not text.strip() and last not in (None, Settings()):
            raise InvalidInput("it is empty. Write {} to return to the defaults")
        return _remembered(text, node, frozenset(labels.items()))
    except OSError as error:
        raise InvalidInput(f"cannot read {file}: {error.strerror}") from None
    except (InvalidInput, UnicodeDecodeError) as error:
        raise InvalidInput(f"cannot use {file}: {error}") from None


@functools.lru_cache(maxsize=8)
def _remembered(text: str, node: str, labels: frozenset[tuple[str, str]]) -> Settings:
    """An agent reads its file at every change on the node, and YAML is slow to parse."""
    return read_settings(text, node, dict(labels))


def _merged(base: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key, and a node's `devices` come after the general ones."""
    merged = base | entry
    for key in base.keys() & entry.keys():
        if isinstance(base[key], dict) and isinstance(entry[key], dict):
            merged[key] = base[key] | entry[key]
        elif isinstance(base[key], list) and isinstance(entry[key], list):
            merged[key] = base[key] + entry[key]
    return merged


def _settings(document: object, where: str) -> Settings:
    settings: Settings = _convert(document, Settings, where)
    for name in (*settings.resources, *settings.resources.values()):
        if "/" not in name or not is_label_key(name):
            raise InvalidInput(f"resources has {name!r}, which is no resource name such as example.com/gpu")
    return settings


def _convert(value: object, type: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, type)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{where}: {error}" if where else str(error)) from None
