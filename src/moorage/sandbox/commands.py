"""What a container of a pod that runs locally is started with. No I/O."""

import re
import sys
from collections.abc import Mapping

from msgspec import Struct

from moorage.dialects.admission.launcher import ARCHIVE, Launcher, inject
from moorage.model.errors import InvalidInput
from moorage.sandbox.lifecycle import Container, Pod, Variable

RUN_LOCALLY = "moorage.dev/run-locally"  # A pod annotation.

_LAUNCHER = (sys.executable, "-m", "moorage.launch", "--")
_API_TOKEN_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"  # The API server adds it to every pod.
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


class Command(Struct, frozen=True):
    argv: tuple[str, ...]
    environment: Mapping[str, str]


def opts_in(pod: Pod) -> bool:
    return pod.metadata.annotations.get(RUN_LOCALLY) == "true"


def commands_of(pod: Pod, *, address: str, host_address: str, given: Mapping[str, str]) -> dict[str, Command]:
    """By container. `given` stands in for an image's variables. Raises InvalidInput if any cannot run as written."""
    wrapped = _wrapped_by_the_webhook(pod)
    if pod.spec.init_containers:
        raise _unsupported("spec.initContainers")
    fields = {
        "metadata.name": pod.metadata.name,
        "metadata.namespace": pod.metadata.namespace,
        "metadata.uid": pod.metadata.uid,
        "spec.nodeName": pod.spec.node_name,
        "spec.serviceAccountName": pod.spec.service_account_name,
        **dict.fromkeys(("status.podIP", "status.podIPs"), address),
        **dict.fromkeys(("status.hostIP", "status.hostIPs"), host_address),
    }
    commands = {}
    for container in pod.spec.containers:
        _check(container)
        declared = _declared(pod, container, fields)
        argv = tuple(_expand(word, declared) for word in (*container.command, *container.args))
        if any("\0" in text for text in (*argv, *declared.values())):
            raise InvalidInput(f"container {container.name!r} has a NUL character in its command or env. Remove it.")
        wrapper = _LAUNCHER if container.name in wrapped else ()
        commands[container.name] = Command((*wrapper, *argv), {**given, **declared})
    return commands


def _wrapped_by_the_webhook(pod: Pod) -> set[str]:
    """The webhook's own code says which containers get the launcher, and refuses what it would refuse."""
    metadata = {"labels": pod.metadata.labels, "annotations": pod.metadata.annotations}
    containers = [{"name": each.name, "command": each.command, "args": each.args} for each in pod.spec.containers]
    admitted = inject({"metadata": metadata, "spec": {"containers": containers}}, Launcher(image="", assembler_url=""))
    return {each["name"] for each in admitted["spec"]["containers"] if ARCHIVE in each["command"]}


def _check(container: Container) -> None:
    if not container.command:
        raise InvalidInput(f"container {container.name!r} has no command, and the sandbox reads no image. Give it one.")
    used = {
        "envFrom": container.env_from,
        "workingDir": container.working_dir,
        "volumeMounts": any(mount.mount_path != _API_TOKEN_MOUNT for mount in container.volume_mounts),
    }
    for name, value in used.items():
        if value:
            raise _unsupported(f"{name} of container {container.name!r}")


def _declared(pod: Pod, container: Container, fields: Mapping[str, str]) -> dict[str, str]:
    """The container's own variables, of which each may refer to those before it."""
    declared: dict[str, str] = {}
    for variable in container.env:
        value = _looked_up(pod, variable, fields) if variable.value_from else _expand(variable.value, declared)
        declared[variable.name] = value
    return declared


def _looked_up(pod: Pod, variable: Variable, fields: Mapping[str, str]) -> str:
    source = variable.value_from or {}
    path = source.get("fieldRef", {}).get("fieldPath", "")
    if subscript := _SUBSCRIPT.fullmatch(path):
        marks = pod.metadata.labels if subscript[1] == "labels" else pod.metadata.annotations
        return marks.get(subscript[2], "")
    if path not in fields:
        raise _unsupported(f"the {', '.join(source)} of variable {variable.name}")
    return fields[path]


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """As in Kubernetes, `$$` is one `$`, and a reference to no variable stays as it is."""
    return _REFERENCE.sub(lambda found: "$" if found[1] is None else variables.get(found[1], found[0]), text)


def _unsupported(what: str) -> InvalidInput:
    return InvalidInput(f"the sandbox cannot honour {what} in a pod that has {RUN_LOCALLY}. Remove one or the other.")
