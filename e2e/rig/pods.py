"""Pods that a rig's node can run: it pulls no image, and has no DNS."""

import sys
from pathlib import Path

from e2e.rig.images import BUSYBOX, Image
from e2e.rig.mapping import host_aliases
from e2e.rig.release import ASSEMBLER
from e2e.rig.tools import RigError
from tests.support import manifests

_PROJECT = Path(__file__).parents[2]
_INTERPRETER = ("/usr", "/lib", "/lib64", sys.base_prefix)
TORCH_PREFIX = Path(sys.prefix, "torch")  # The Makefile fills it.
WORKLOADS, MODEL = _PROJECT / "e2e/workloads", TORCH_PREFIX / "model"
TORCH = Image("torch", env={"PATH": f"{TORCH_PREFIX}/bin:/bin", "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"})


def container(name: str = "main", *amounts: int | None, image: Image = BUSYBOX, **fields: object) -> dict:
    return manifests.container(name, *amounts, image=image.reference, imagePullPolicy="Never", **fields)


def pod(name: str, *containers: dict, **fields: object) -> dict:
    defaults = {"dnsPolicy": "Default", "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False}
    defaults["hostAliases"] = host_aliases(ASSEMBLER)
    return manifests.pod(name, containers=list(containers), **(defaults | fields))


def with_python(manifest: dict) -> dict:
    """Lend its containers this interpreter, its packages and the project, read-only and at their own paths."""
    return with_host_paths(manifest, *_INTERPRETER, sys.prefix, _PROJECT)


def with_torch(manifest: dict) -> dict:
    """Lend them PyTorch's environment and the workloads, and nothing of Moorage. Use the image `TORCH`."""
    if not MODEL.exists():
        raise RigError(f"{MODEL} is missing. `make e2e` fetches it, and PyTorch too.")
    return with_host_paths(manifest, *_INTERPRETER, TORCH_PREFIX, WORKLOADS)


def with_host_paths(manifest: dict, *paths: str | Path, writable: bool = False) -> dict:
    spec = manifest["spec"]
    volumes = spec.setdefault("volumes", [])
    for path in sorted(set(map(str, paths))):
        name = f"host-{len(volumes)}"
        volumes.append({"name": name, "hostPath": {"path": path}})
        for each in (*spec.get("initContainers", ()), *spec["containers"]):
            each.setdefault("volumeMounts", []).append({"name": name, "mountPath": path, "readOnly": not writable})
    return manifest
