"""The bodies that Moorage's services send about a pod, and Events about any object."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

SCHEDULED = "PodScheduled"
# Reasons for PodScheduled=False. Node autoscalers act on the first, and only on that one.
UNSCHEDULABLE = "Unschedulable"
INVALID_REQUEST = "InvalidRequest"
UNSUPPORTED_RULE = "UnsupportedRule"
QUOTA_EXCEEDED = "QuotaExceeded"
WAITING_FOR_GANG = "WaitingForGang"
SCHEDULER_ERROR = "SchedulerError"

NUDGE = "moorage.dev/nudge"

_LONGEST_MESSAGE = 1024
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

Body = dict[str, Any]


class Waiting(Struct, frozen=True):
    """Why a pod has no node, as its condition tells it."""

    reason: str
    message: str


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def moment_of(seconds: float) -> datetime:
    """Since 1970. A time that was read with an offset may lie beyond the years that can be written."""
    return datetime.fromtimestamp(min(max(seconds, 0), _LATEST), UTC)


def clipped(message: str) -> str:
    """Messages quote users' text, which may be of any length."""
    return message if len(message) <= _LONGEST_MESSAGE else message[: _LONGEST_MESSAGE - 3] + "..."


def nudge(version: str) -> Body:
    """A change that means nothing, for a node or a pod. A watch that shows it has shown every earlier change."""
    return {"metadata": {"annotations": {NUDGE: version}}}


def binding(name: str, uid: str, node: str, annotations: Mapping[str, str]) -> Body:
    """The uid keeps it from binding a later pod of the same name."""
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": name, "uid": uid, "annotations": annotations},
        "target": {"kind": "Node", "name": node},
    }


def waiting_patch(waiting: Waiting, resource_version: str, since: datetime | None) -> Body:
    """The version keeps it from landing on a pod that has been bound meanwhile."""
    condition = {"type": SCHEDULED, "status": "False", "reason": waiting.reason, "message": waiting.message}
    if since:
        condition["lastTransitionTime"] = timestamp(since)
    return {"metadata": {"resourceVersion": resource_version}, "status": {"conditions": [condition]}}


def disruption_patch(uid: str, reason: str, message: str, now: datetime) -> Body:
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
    return {"metadata": {"uid": uid}, "status": {"conditions": [condition | {"lastTransitionTime": timestamp(now)}]}}


def warning_event(namespace: str, name: str, uid: str, reason: str, message: str, source: str, now: datetime) -> Body:
    return {
        "metadata": {"generateName": f"{name[:200].rstrip('.-')}-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": source},
        "reportingComponent": source,
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    }
