"""Container images, written as the archives that `ctr images import` reads."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from e2e.rig.tools import run


@dataclass(frozen=True)
class Image:
    """Busybox, and `files`, which are all executable."""

    name: str
    command: Sequence[str] = ("sleep", "2147483647")
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def reference(self) -> str:
        return f"moorage.invalid/{self.name}:1"

    def archive(self, busybox: Path) -> bytes:
        applets = {f"bin/{name}": "busybox" for name in run(busybox, "--list").split() if name != "busybox"}
        files = {path.lstrip("/"): content for path, content in self.files.items()}
        layer = _tar({"bin/busybox": busybox.read_bytes()} | files, applets)
        env = [f"{name}={value}" for name, value in {"PATH": "/bin", **self.env}.items()]
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Cmd": list(self.command), "Env": env},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [self.reference], "Layers": ["layer.tar"]}]
        documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
        return _tar(documents | {"layer.tar": layer}, {})


BUSYBOX = Image("busybox")  # Every node has it, and it is also what holds a pod's namespaces.


def _tar(files: Mapping[str, bytes], links: Mapping[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()
