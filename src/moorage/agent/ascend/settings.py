"""The `ascend` section of the agent's settings."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from moorage.dialects.ascend import RenamableType
from moorage.dialects.settings import check_unique
from moorage.inputs.files import read_file
from moorage.inputs.json_text import MALFORMED
from moorage.model.errors import InvalidInput

DRIVER = "/usr/local/Ascend/driver"

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_Key = Annotated[str, Meta(pattern=rf"^[a-z0-9][-a-z0-9.]{{0,252}}/{_NAME}\Z")]
_Path = Annotated[str, Meta(pattern=r"^/")]


class CustomName(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    type: RenamableType
    resource: _Key
    device_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z][-A-Za-z0-9]{1,15}\Z")] | None = None
    configuration_key: _Key | None = None  # The pod annotation with its rank-table entry.


class AscendSettings(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    # One at a time, since the driver cannot cut a chip that it lets several containers open.
    sharing: Literal["vnpu", "soft", "plain", "whole"] = "vnpu"
    plain_shares: Annotated[int, Meta(ge=2, le=100)] = 2
    soft_library: _Path | None = None  # vCANN-RT's libvruntime.so.
    soft_policy: Literal["fixed-share", "elastic", "best-effort"] = "fixed-share"
    separate_dies: bool | None = None
    mixed_cards: bool = False
    runtime: bool | None = None  # Whether containers go through Ascend's runtime. None asks the agent's environment.
    driver_directory: _Path = DRIVER
    mounts: tuple[_Path, ...] = ("/usr/local/dcmi", "/usr/local/bin/npu-smi", "/var/queue_schedule")
    custom_names: tuple[CustomName, ...] = ()
    custom_names_file: _Path | None = None  # Ascend's deviceNameCustomization.json.


class _FileEntry(Struct, rename="pascal"):
    resource_type: str = ""
    device_public_type: str = ""
    device_public_name_pre: str = ""
    pod_configuration_name: str = ""


def custom_names(settings: AscendSettings) -> dict[str, CustomName]:
    """By type. Raises InvalidInput."""
    names = (*settings.custom_names, *(_read(settings.custom_names_file) if settings.custom_names_file else ()))
    check_unique((name.type for name in names), "among Ascend's custom names, the type")
    check_unique((name.resource for name in names), "among Ascend's custom names, the resource")
    return {name.type: name for name in names}


def _read(path: str) -> list[CustomName]:
    try:
        entries = msgspec.json.decode(read_file(Path(path)), type=list[_FileEntry])
        fields = [
            {
                "type": entry.resource_type,
                "resource": entry.device_public_type,
                "devicePrefix": entry.device_public_name_pre or None,
                "configurationKey": entry.pod_configuration_name or None,
            }
            for entry in entries
            if entry != _FileEntry()  # The file that Ascend ships has one blank entry.
        ]
        return msgspec.convert(fields, list[CustomName])
    except (OSError, *MALFORMED) as error:
        raise InvalidInput(f"ascend.customNamesFile {path} cannot be read: {error}") from None
