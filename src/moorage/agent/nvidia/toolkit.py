"""Reads what every GPU container needs from the CDI spec that NVIDIA's container toolkit generates."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from moorage.agent.outfits import DeviceNode, Hook, Mount, Outfit
from moorage.inputs.files import read_file
from moorage.inputs.json_text import parse_json
from moorage.inputs.yaml_text import parse_yaml
from moorage.model.errors import InvalidInput

_KIND = "nvidia.com/gpu"
_NAMES_KIND = re.compile(rb"""kind["']?\s*:\s*["']?nvidia\.com/gpu""")
_OF_ONE_GPU = re.compile(r"/dev/(nvidia[0-9]+|nvidia-caps/.*|dri/.*)")
_VERSIONED = re.compile(r"(.*/(lib[^/]+)\.so)\.[0-9]+\.[0-9.]+")
# The major versions by which programs load the driver's compute and video libraries.
_SONAMES = {"libnvidia-nvvm": 4} | dict.fromkeys(
    (
        *("libcuda", "libcudadebugger", "libnvcuvid", "libnvidia-allocator", "libnvidia-cfg", "libnvidia-encode"),
        *("libnvidia-ml", "libnvidia-opencl", "libnvidia-opticalflow", "libnvidia-ptxjitcompiler"),
    ),
    1,
)

_Path = Annotated[str, Meta(pattern="^/")]


class _Node(Struct, rename="camel"):
    path: Annotated[str, Meta(pattern="^/dev/")]
    host_path: str = ""


class _Mount(Struct, rename="camel"):
    host_path: _Path
    container_path: _Path
    options: tuple[str, ...] | None = None


class _Hook(Struct, rename="camel"):
    hook_name: str
    path: _Path
    args: tuple[str, ...] | None = None
    env: tuple[str, ...] | None = None


class _Edits(Struct, rename="camel"):
    mounts: Annotated[tuple[_Mount, ...], Meta(min_length=1)]
    env: tuple[Annotated[str, Meta(pattern="^[^=]+=")], ...] | None = None
    device_nodes: tuple[_Node, ...] | None = None
    hooks: tuple[_Hook, ...] | None = None


class _Spec(Struct, rename="camel"):
    """Its devices are never read: their numbers go stale, and the one named `all` has every GPU."""

    container_edits: _Edits


_Stamp = tuple[str, int, int, int]


class Toolkit:
    """Finds the spec, and parses a file again only when it changes."""

    def __init__(self, directories: Sequence[str]) -> None:
        self._directories = directories
        self._read: dict[_Stamp, Outfit | str | None] = {}

    def common(self) -> Outfit | None:
        """None if there is no spec. Raises InvalidInput if the one that counts cannot be read."""
        known = self._read
        self._read = read = {s: known[s] if s in known else _outcome(Path(s[0])) for s in self._stamps()}
        winner = next((outcome for outcome in reversed(read.values()) if outcome is not None), None)
        if isinstance(winner, str):
            raise InvalidInput(winner)
        return winner

    def _stamps(self) -> Iterator[_Stamp]:
        for directory in self._directories:
            try:
                with os.scandir(directory) as entries:
                    files = [entry for entry in entries if entry.name.endswith((".json", ".yaml"))]
            except OSError:
                continue
            for file in sorted(files, key=lambda file: file.name):
                try:
                    status = file.stat()
                except OSError:
                    continue
                yield file.path, status.st_ino, status.st_ctime_ns, status.st_size


def read_spec(path: Path) -> Outfit | None:
    """The edits that all of its devices share. None for a spec of another kind."""
    text = b""
    try:
        text = read_file(path)
        document = _parse(text, path.suffix)
        if not isinstance(document, dict) or "kind" not in document:
            raise InvalidInput("it has no kind")
        if document["kind"] != _KIND:
            return None
        edits = msgspec.convert(document, _Spec).container_edits
    except FileNotFoundError:
        return None
    except (OSError, InvalidInput, msgspec.ValidationError) as error:
        if not (path.stem == "nvidia" or _NAMES_KIND.search(text)):
            return None  # Another vendor's broken file is no reason to stop.
        cause = " ".join(str(error).split())
        raise InvalidInput(
            f"NVIDIA's CDI spec {path} cannot be read ({cause}). Make it again with `nvidia-ctk cdi generate`."
        ) from None
    return Outfit(
        env={name: value for name, _, value in (entry.partition("=") for entry in edits.env or ())},
        nodes=tuple(
            DeviceNode(node.path, node.host_path or node.path)
            for node in edits.device_nodes or ()
            if not _OF_ONE_GPU.fullmatch(node.path)
        ),
        mounts=tuple(Mount(m.container_path, m.host_path, "rw" in (m.options or ())) for m in edits.mounts),
        hooks=tuple(Hook(hook.hook_name, hook.path, hook.args or (), hook.env or ()) for hook in edits.hooks or ()),
    )


def without_hooks(common: Outfit) -> Outfit:
    """Mounts each library again under the names that the hooks would have linked to it."""
    mounts = {mount.path: mount for mount in common.mounts}
    for mount in common.mounts:
        if (match := _VERSIONED.fullmatch(mount.path)) and match[2] in _SONAMES:
            soname = f"{match[1]}.{_SONAMES[match[2]]}"
            mounts.setdefault(soname, Mount(soname, mount.host_path))
    for argument in (argument for hook in common.hooks for argument in hook.args):
        target, _, link = argument.removeprefix("--link=").partition("::")
        if link and (linked := mounts.get(os.path.normpath(PurePosixPath(link).parent / target))):
            mounts.setdefault(link, Mount(link, linked.host_path))
    return Outfit(env=common.env, nodes=common.nodes, mounts=tuple(mounts.values()))


def _parse(text: bytes, suffix: str) -> Any:
    return parse_json(text) if suffix == ".json" else next(parse_yaml(text), None)


def _outcome(path: Path) -> Outfit | str | None:
    try:
        return read_spec(path)
    except InvalidInput as error:
        return str(error)
