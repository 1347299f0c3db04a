"""The labels, annotations and condition by which routers and Services find an instance's serving pods."""

from collections.abc import Mapping
from datetime import datetime

import msgspec
from msgspec import Struct

from moorage.assembly.assignments import Assignment
from moorage.dialects import objects
from moorage.dialects.instances import keys
from moorage.dialects.writes import Body, timestamp
from moorage.inputs.json_text import MALFORMED
from moorage.model.instances import InstanceSpec, Role

RECORD = "moorage.dev/routing"  # An annotation: the keys that the assembler added, and so must take away.
_VERSION = 1
_LLM_D_ROLE, _LLM_D_PORTS, _BOOTSTRAP_PORT = "llm-d.ai/role", "llm-d.ai/active-ports", "sglang.ai/bootstrap-port"


class Marks(Struct, frozen=True):
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    ready: bool = False


UNMARKED = Marks()


class _Record(Struct):
    version: int = _VERSION
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()


def marks_for(spec: InstanceSpec, assignment: Assignment) -> Marks:
    """Those of a member of a Running instance."""
    if not assignment.serving_ports:
        return Marks(ready=spec.ready_followers or not spec.serves)
    role = "prefill-decode" if spec.role is Role.UNION else spec.role.value
    annotations = {_LLM_D_PORTS: ",".join(map(str, assignment.serving_ports))}
    if assignment.bootstrap_port:
        annotations[_BOOTSTRAP_PORT] = str(assignment.bootstrap_port)
    return Marks({_LLM_D_ROLE: role, **spec.serving_labels, keys.SERVING: "true"}, annotations, ready=True)


def metadata_changes(metadata: objects.Metadata, marks: Marks) -> Body:
    """For a merge patch, and empty if the pod is right.

    What the pod had of its own is neither changed nor removed: its owner may select on it.
    """
    record = _read_record(metadata)
    labels = _ours(metadata.labels, marks.labels, (*record.labels, keys.SERVING))
    annotations = _ours(metadata.annotations, marks.annotations, record.annotations)
    added = [tuple(sorted(key for key, value in each.items() if value is not None)) for each in (labels, annotations)]
    annotations[RECORD] = msgspec.json.encode(_Record(_VERSION, *added)).decode() if any(added) else None
    changes = {
        "labels": {key: value for key, value in labels.items() if metadata.labels.get(key) != value},
        "annotations": {key: value for key, value in annotations.items() if metadata.annotations.get(key) != value},
    }
    return {section: changed for section, changed in changes.items() if changed}


def is_ready(pod: objects.Pod) -> bool:
    return (condition := pod.condition(keys.SERVING)) is not None and condition.status == "True"


def readiness(ready: bool, now: datetime) -> Body:
    """The status in a strategic patch."""
    reason = "InstanceRunning" if ready else "NotServing"
    condition = {"type": keys.SERVING, "status": str(ready), "reason": reason, "lastTransitionTime": timestamp(now)}
    return {"conditions": [condition]}


def _ours(present: Mapping[str, str], wanted: Mapping[str, str], added: tuple[str, ...]) -> dict[str, str | None]:
    """The values of the keys that are the assembler's to set. None removes one."""
    return dict.fromkeys(added) | {key: value for key, value in wanted.items() if key in added or key not in present}


def _read_record(metadata: objects.Metadata) -> _Record:
    try:
        record = msgspec.json.decode(metadata.annotations.get(RECORD, "{}"), type=_Record)
    except MALFORMED:
        return _Record()
    return record if record.version == _VERSION else _Record()
