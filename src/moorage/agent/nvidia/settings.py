"""The `nvidia:` section of the agent's settings."""

from typing import Annotated

from msgspec import Meta, Struct

_AbsolutePath = Annotated[str, Meta(pattern="^/")]


class NvidiaSettings(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    cdi_spec_dirs: tuple[_AbsolutePath, ...] = ("/etc/cdi", "/var/run/cdi")  # A later one wins.
    hami_core: _AbsolutePath = "/usr/local/vgpu/libvgpu.so"
    mig_profiles: tuple[str, ...] = ()  # The only ones to offer. Empty offers all.
    write_labels: bool = True  # Whether to set the labels that NVIDIA's feature discovery also sets.
