"""Pods that a rig's node can run: it pulls no image, and has no DNS."""

import sys
from pathlib import Path

from e2e.rig.images import BUSYBOX, Image
from tests.support import manifests


def container(name: str = "main", *amounts: int | None, image: Image = BUSYBOX, **fields: object) -> dict:
    return manifests.container(name, *amounts, image=image.reference, imagePullPolicy="Never", **fields)


def pod(name: str, *containers: dict, **fields: object) -> dict:
    defaults = {"dnsPolicy": "Default", "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False}
    return manifests.pod(name, containers=list(containers), **(defaults | fields))


def with_python(manifest: dict) -> dict:
    """Lend its containers this interpreter, its packages and the project, read-only and at their own paths."""
    project = str(Path(__file__).parents[2])
    paths = sorted({"/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, project})
    spec = manifest["spec"]
    for number, path in enumerate(paths):
        spec.setdefault("volumes", []).append({"name": f"host-{number}", "hostPath": {"path": path}})
        for each in (*spec.get("initContainers", ()), *spec["containers"]):
            each.setdefault("volumeMounts", []).append({"name": f"host-{number}", "mountPath": path, "readOnly": True})
    return manifest
