"""Puts the launcher in front of a container's command, with no change to its image."""

import copy
import itertools
from typing import Any

from msgspec import Struct

from moorage.dialects.instances import keys
from moorage.model.errors import InvalidInput

PYTHON = "moorage.dev/launch-python"  # An annotation: the interpreter, if `python3` is not on the container's PATH.
IMAGE_ARCHIVE = "/opt/moorage/launch.pyz"
DIRECTORY = "/var/run/moorage-launcher"
ARCHIVE = f"{DIRECTORY}/launch.pyz"
TOKEN_DIRECTORY = "/var/run/moorage"
NAME = "moorage-launcher"  # Of the init container, and of the volume that it fills.
TOKEN_VOLUME = "moorage-token"

_TOKEN_SECONDS = 3600
_NONROOT_USER = 65532
_BY_HAND = {("moorage", "launch"), ("-m", "moorage.launch")}

_Json = dict[str, Any]


class Launcher(Struct, frozen=True, kw_only=True):
    image: str  # It has `cp`, and the archive at IMAGE_ARCHIVE.
    assembler_url: str
    assembler_ca: str = ""  # PEM. Without it, the container's own roots are trusted.


def inject(pod: _Json, launcher: Launcher) -> _Json:
    """The pod with the launcher that its annotation asks for, if any. A second pass changes nothing."""
    metadata = pod.get("metadata") or {}
    annotations = metadata.get("annotations") or {}
    if keys.LAUNCH not in annotations:
        return pod
    if not (metadata.get("labels") or {}).get(keys.INSTANCE):
        raise InvalidInput(
            f"pod has the annotation {keys.LAUNCH}, but is a member of no instance. "
            f"Add the label {keys.INSTANCE} with the name of an Instance."
        )
    spec = copy.deepcopy(pod["spec"])
    engine = _engine(spec, annotations[keys.LAUNCH])
    if not _launches_by_hand(engine):
        _wrap(spec, engine, launcher.image, annotations.get(PYTHON) or "python3")
    # A token needs one, and only an admission plugin that can be turned off fills it in.
    spec["serviceAccountName"] = spec.get("serviceAccountName") or "default"
    token = {"audience": keys.TOKEN_AUDIENCE, "expirationSeconds": _TOKEN_SECONDS, "path": "token"}
    _add_volume(spec, TOKEN_VOLUME, "projected", {"sources": [{"serviceAccountToken": token}]})
    _mount(engine, {"name": TOKEN_VOLUME, "mountPath": TOKEN_DIRECTORY, "readOnly": True})
    _set_variable(engine, "MOORAGE_ASSEMBLER", launcher.assembler_url)
    if launcher.assembler_ca:
        _set_variable(engine, "MOORAGE_ASSEMBLER_CA", launcher.assembler_ca)
    if (gate := {"conditionType": keys.SERVING}) not in _entries(spec, "readinessGates"):
        spec["readinessGates"].append(gate)
    return pod | {"spec": spec}


def _engine(spec: _Json, name: str) -> _Json:
    containers: dict[str, _Json] = {container.get("name", ""): container for container in _entries(spec, "containers")}
    if name not in containers:
        raise InvalidInput(f"{keys.LAUNCH} is {name!r}, which is no container. Name one of: {', '.join(containers)}.")
    if not containers[name].get("command"):
        raise InvalidInput(
            f"container {name} has no command, and the launcher cannot know its image's entrypoint. "
            "Write the entrypoint in the container's command."
        )
    return containers[name]


def _words(engine: _Json) -> list[str]:
    """With the arguments, to which another webhook's wrapper may have moved the command."""
    return [*engine["command"], *(engine.get("args") or ())]


def _launches_by_hand(engine: _Json) -> bool:
    """Also within a shell's script. Two launchers in one pod would each be taken for a restart of the other."""
    words = " ".join(_words(engine)).split()
    return not _BY_HAND.isdisjoint(itertools.pairwise(word.rpartition("/")[2] for word in words))


def _wrap(spec: _Json, engine: _Json, image: str, python: str) -> None:
    mount = {"name": NAME, "mountPath": DIRECTORY}
    _add_volume(spec, NAME, "emptyDir", {})
    _mount(engine, mount)
    _set_variable(engine, "MOORAGE_SCRATCH_DIR", DIRECTORY)  # The root file system may be read-only.
    if ARCHIVE not in _words(engine):
        engine["command"] = [python, "-I", ARCHIVE, "--", *engine["command"]]
    namesake = _named([*_entries(spec, "initContainers"), *spec["containers"]], NAME)
    if namesake is None:
        spec["initContainers"].append(
            {
                "name": NAME,
                "image": image,
                "command": ["cp", IMAGE_ARCHIVE, ARCHIVE],
                "volumeMounts": [dict(mount)],
                "resources": _resources_like(engine),
                "securityContext": _restricted(spec, engine),
            }
        )
    elif namesake not in spec["initContainers"] or not _named(namesake.get("volumeMounts") or [], NAME):
        raise InvalidInput(f"the launcher needs the container name {NAME}. Rename that container.")


def _resources_like(engine: _Json) -> _Json:
    """A copy keeps the QoS class and passes any quota or LimitRange. It costs nothing, as the two never run at once."""
    resources = engine.get("resources") or {}
    copied = {
        field: {name: amounts[name] for name in ("cpu", "memory", "ephemeral-storage") if name in amounts}
        for field in ("requests", "limits")
        if (amounts := resources.get(field))
    }
    return {field: amounts for field, amounts in copied.items() if amounts}


def _restricted(spec: _Json, engine: _Json) -> _Json:
    users = ((owner.get("securityContext") or {}).get("runAsUser") for owner in (engine, spec))
    return {
        "runAsNonRoot": True,
        "runAsUser": next(filter(None, users), _NONROOT_USER),  # A policy on user ids has allowed the engine's.
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def _add_volume(spec: _Json, name: str, kind: str, source: _Json) -> None:
    namesake = _named(_entries(spec, "volumes"), name)
    if namesake is None:
        spec["volumes"].append({"name": name, kind: source})
    elif namesake.get(kind) is None:
        raise InvalidInput(f"the launcher needs the volume name {name}. Rename that volume.")


def _mount(engine: _Json, mount: _Json) -> None:
    path = mount["mountPath"]
    there = [one for one in _entries(engine, "volumeMounts") if one.get("mountPath", "").rstrip("/") == path]
    if not there:
        engine["volumeMounts"].append(mount)
    elif there[0].get("name") != mount["name"]:
        raise InvalidInput(f"the launcher needs {path} in container {engine['name']}. Mount that volume elsewhere.")


def _set_variable(engine: _Json, name: str, value: str) -> None:
    # Of several entries with one name, the container sees the last.
    if entry := _named(_entries(engine, "env")[::-1], name):
        entry.pop("valueFrom", None)
        entry["value"] = value
    else:
        engine["env"].append({"name": name, "value": value})


def _entries(owner: _Json, field: str) -> list[_Json]:
    entries: list[_Json] = owner.get(field) or []
    owner[field] = entries
    return entries


def _named(entries: list[_Json], name: str) -> _Json | None:
    return next((entry for entry in entries if entry.get("name") == name), None)
