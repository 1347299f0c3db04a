"""Finds the output of a pod that runs locally."""

from pathlib import Path

from moorage.dialects.instances.keys import LAUNCH
from moorage.kube.client import Client
from moorage.kube.resources import PODS
from moorage.model.errors import InvalidInput
from moorage.sandbox.commands import RUN_LOCALLY
from moorage.sandbox.host import DIRECTORY, PodFiles
from moorage.sandbox.lifecycle import Pod


async def find_log(client: Client, name: str, *, namespace: str | None = None, container: str | None = None) -> Path:
    pod = await client.get(PODS, name, type=Pod, namespace=namespace)
    directory = Path(pod.metadata.annotations.get(DIRECTORY, ""))
    if directory.name != pod.metadata.uid:  # Absent, or copied from another pod.
        raise InvalidInput(
            f"pod {name} has run nothing here. A sandbox runs only pods with the annotation "
            f'{RUN_LOCALLY}: "true", once they have a node.'
        )
    names = [spec.name for spec in pod.spec.containers]
    container = container or pod.metadata.annotations.get(LAUNCH, names[0])
    if container not in names:
        raise InvalidInput(f"pod {name} has no container {container!r}. It has: {', '.join(names)}.")
    path = PodFiles(directory).log(container)
    if not path.is_file():
        raise InvalidInput(f"pod {name} has no log on this machine. `kubectl describe pod {name}` says if it started.")
    return path
