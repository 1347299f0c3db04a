"""A pod that is being edited, and the JSON patch that its edits add up to."""

from collections.abc import Callable
from typing import Any

import msgspec

from moorage.dialects import limits, objects
from moorage.dialects.fields import decode_field

Patch = list[dict[str, Any]]


class _SecurityContext(objects.Wire):
    privileged: bool | None = None


class _Mount(objects.Wire):
    mount_path: str = ""


class _Container(objects.Wire):
    command: list[str] | None = None
    args: list[str] | None = None
    volume_mounts: list[_Mount] | None = None
    env: list[limits.Variable] | None = None
    security_context: _SecurityContext | None = None


class _Spec(objects.Wire):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    runtime_class_name: str | None = None
    security_context: _SecurityContext | None = None
    volumes: list[dict[str, Any]] | None = None
    readiness_gates: list[dict[str, Any]] | None = None


class _Pod(objects.Wire):
    """The fields that only admission reads. The scheduler would pay for them with every pod that it watches."""

    spec: _Spec


class ContainerDraft:
    def __init__(self, path: str, container: objects.Container, rest: _Container, patch: Patch) -> None:
        self.name = container.name
        self.privileged = bool(rest.security_context and rest.security_context.privileged)
        self._path, self._patch = path, patch
        self._resources = container.resources or objects.Resources()
        self._env = rest.env or []
        # Of several entries with one name, the container sees the last.
        self._last_entries = {variable.name: index for index, variable in enumerate(self._env)}

    @property
    def amounts(self) -> objects.Quantities:
        return self._resources.requests | self._resources.limits

    def set_amount(self, resource: str, amount: int) -> None:
        """For a container that names some resource. Kubernetes wants an extended one's request to equal its limit."""
        for field, amounts in (("limits", self._resources.limits), ("requests", self._resources.requests)):
            path = f"{self._path}/resources/{field}"
            if amounts:
                self._patch.append(_add(f"{path}/{resource.replace('~', '~0').replace('/', '~1')}", str(amount)))
            else:
                self._patch.append(_add(path, {resource: str(amount)}))
            amounts[resource] = str(amount)

    def set_env(self, name: str, value: str) -> None:
        self._set_entry({"name": name, "value": value})

    def wire_limit(self, name: str) -> None:
        self._set_entry(limits.wire(self.name, name))

    def _set_entry(self, entry: dict[str, Any]) -> None:
        variable = msgspec.convert(entry, limits.Variable)
        last = self._last_entries.get(variable.name)
        if last is None:
            self._patch.append(_add(f"{self._path}/env/-", entry) if self._env else _add(f"{self._path}/env", [entry]))
            self._last_entries[variable.name] = len(self._env)
            self._env.append(variable)
        elif self._env[last] != variable:
            self._patch.append({"op": "replace", "path": f"{self._path}/env/{last}", "value": entry})
            self._env[last] = variable


class Draft:
    """Every edit extends `patch`, and all but those of variables change `pod`."""

    def __init__(self, raw: bytes | msgspec.Raw) -> None:
        """Raises msgspec.DecodeError if the JSON is not a pod's."""
        self.pod = msgspec.json.decode(raw, type=objects.Pod)
        self.patch: Patch = []
        self._raw = raw
        self._rest = msgspec.json.decode(raw, type=_Pod).spec
        self.containers = [
            ContainerDraft(f"/spec/{field}/{index}", container, rest, self.patch)
            for field, containers, rests in (
                ("initContainers", self.pod.spec.init_containers, self._rest.init_containers),
                ("containers", self.pod.spec.containers, self._rest.containers),
            )
            for index, (container, rest) in enumerate(zip(containers, rests, strict=True))
        ]

    def rewritten(self, rewrite: Callable[[dict[str, Any]], dict[str, Any]]) -> "Draft":
        """A draft whose patch starts with the fields of the spec that `rewrite` changes. It goes before any edit."""
        before = decode_field(self._raw, dict[str, Any], "pod") or {}
        after = rewrite(before)
        draft = Draft(msgspec.json.encode(after))
        draft.pod.metadata = self.pod.metadata
        changed = {field: value for field, value in after["spec"].items() if value != before["spec"].get(field)}
        draft.patch.extend(_add(f"/spec/{field}", value) for field, value in changed.items())
        return draft

    def set_scheduler_name(self, name: str) -> None:
        self.patch.append(_add("/spec/schedulerName", name))
        self.pod.spec.scheduler_name = name

    def default_runtime_class(self, name: str) -> None:
        if name and not self._rest.runtime_class_name:
            self.patch.append(_add("/spec/runtimeClassName", name))
            self._rest.runtime_class_name = name


def _add(path: str, value: object) -> dict[str, Any]:
    """On a key that is present, "add" replaces."""
    return {"op": "add", "path": path, "value": value}
