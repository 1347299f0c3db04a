"""What a kubelet would report about a pod whose containers do nothing. No I/O and no clock.

    bound ─> INITIALIZING ─> RUNNING ─> SUCCEEDED      (the first only with init containers, the last only if it
      └────────────┴────────────┴─────> FAILED          does not restart; FAILED when deleted or badly annotated)

Each step follows from the pod as stored, so a missed or repeated event changes nothing.
"""

import math
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any

from msgspec import Struct, field

RUN_SECONDS = "moorage.dev/run-seconds"  # A pod annotation.
DEFAULT_RUN_SECONDS = 30.0
INIT_SECONDS = 2.0
_TERMINATED_BY_SIGTERM = 143


class Metadata(Struct, rename="camel"):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None


class Container(Struct, rename="camel"):
    name: str
    image: str = ""
    restart_policy: str = ""  # "Always" makes an init container a sidecar.


class Spec(Struct, rename="camel"):
    containers: list[Container]
    init_containers: list[Container] = []
    node_name: str = ""
    restart_policy: str = "Always"


class Condition(Struct):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class Status(Struct, rename="camel"):
    phase: str = "Pending"
    start_time: datetime | None = None
    pod_ip: str = field(default="", name="podIP")
    conditions: list[Condition] = []


class Pod(Struct):
    metadata: Metadata
    spec: Spec
    status: Status = field(default_factory=Status)


class Stage(Enum):
    INITIALIZING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    GONE = auto()


class Step(Struct, frozen=True):
    stage: Stage
    due: float = 0  # Seconds since the epoch.
    complaint: str = ""  # Why the pod is refused.


_PHASES = {
    Stage.INITIALIZING: "Pending",
    Stage.RUNNING: "Running",
    Stage.SUCCEEDED: "Succeeded",
    Stage.FAILED: "Failed",
}


def next_step(pod: Pod) -> Step | None:
    """What happens next to a bound pod and when, or None if it stays as it is."""
    finished = pod.status.phase in ("Succeeded", "Failed")
    if pod.metadata.deletion_timestamp:
        if not finished:
            return Step(Stage.FAILED)
        # With no grace period left, only finalizers keep the pod, and those are others' business.
        return Step(Stage.GONE) if pod.metadata.deletion_grace_period_seconds else None
    if finished:
        return None
    if pod.status.start_time is None:
        return Step(Stage.INITIALIZING if _init_seconds(pod) else Stage.RUNNING)
    apps_start = pod.status.start_time.timestamp() + _init_seconds(pod)
    if pod.status.phase == "Pending":
        return Step(Stage.RUNNING, due=apps_start)
    return None if pod.spec.restart_policy == "Always" else _ending(pod, apps_start)


def status_patch(pod: Pod, step: Step, *, now: float, address: str) -> dict[str, Any]:
    """The pod's status after `step`, as a strategic merge patch."""
    start = pod.status.start_time.timestamp() if pod.status.start_time else now
    init_states, app_state = _container_states(pod, step.stage, start=start, now=now)
    status: dict[str, Any] = {
        "phase": _PHASES[step.stage],
        "startTime": _timestamp(start),
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": _changed_conditions(pod, step.stage, now),
        "initContainerStatuses": [
            _container_status(pod, container, state, is_init=True)
            for container, state in zip(pod.spec.init_containers, init_states, strict=True)
        ],
        "containerStatuses": [_container_status(pod, container, app_state) for container in pod.spec.containers],
    }
    if step.complaint:
        status |= {"reason": "InvalidAnnotation", "message": step.complaint}
    return status


def _init_seconds(pod: Pod) -> float:
    return 0 if all(map(_is_sidecar, pod.spec.init_containers)) else INIT_SECONDS


def _is_sidecar(container: Container) -> bool:
    return container.restart_policy == "Always"


def _ending(pod: Pod, apps_start: float) -> Step:
    text = pod.metadata.annotations.get(RUN_SECONDS)
    try:
        seconds = DEFAULT_RUN_SECONDS if text is None else float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        return Step(
            Stage.FAILED, complaint=f'annotation {RUN_SECONDS} is {text!r}. Use a number of seconds, as in "90".'
        )
    return Step(Stage.SUCCEEDED, due=apps_start + seconds)


_State = dict[str, dict[str, Any]]


def _container_states(pod: Pod, stage: Stage, *, start: float, now: float) -> tuple[list[_State], _State]:
    """The state of each init container, and the state that all app containers share."""
    apps_start = min(now, start + _init_seconds(pod))
    exit_code = {Stage.SUCCEEDED: 0, Stage.FAILED: _TERMINATED_BY_SIGTERM}.get(stage)

    def alive_since(since: float) -> _State:
        return {"running": {"startedAt": _timestamp(since)}} if exit_code is None else _ended(since, now, exit_code)

    if _is_initialized(pod, stage):
        done = _ended(start, apps_start, 0)
        return [alive_since(start) if _is_sidecar(c) else done for c in pod.spec.init_containers], alive_since(
            apps_start
        )
    # The first ordinary init container takes all of the time, and the sidecars before it are up.
    waiting: _State = {"waiting": {"reason": "PodInitializing"}}
    first = [_is_sidecar(container) for container in pod.spec.init_containers].index(False)
    return [alive_since(start) if n <= first else waiting for n in range(len(pod.spec.init_containers))], waiting


def _is_initialized(pod: Pod, stage: Stage) -> bool:
    return stage is Stage.RUNNING or pod.status.phase != "Pending" or not _init_seconds(pod)


def _ended(start: float, end: float, exit_code: int) -> _State:
    reason = "Error" if exit_code else "Completed"
    times = {"startedAt": _timestamp(start), "finishedAt": _timestamp(end)}
    return {"terminated": {"exitCode": exit_code, "reason": reason, **times}}


def _container_status(pod: Pod, container: Container, state: _State, *, is_init: bool = False) -> dict[str, Any]:
    running = "running" in state
    runs_to_completion = is_init and not _is_sidecar(container)
    return {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "containerID": "" if "waiting" in state else f"simulated://{pod.metadata.uid}-{container.name}",
        "state": state,
        "started": running,
        "ready": state.get("terminated", {}).get("exitCode") == 0 if runs_to_completion else running,
        "restartCount": 0,
    }


def _changed_conditions(pod: Pod, stage: Stage, now: float) -> list[dict[str, str | None]]:
    unready = {Stage.INITIALIZING: "ContainersNotReady", Stage.SUCCEEDED: "PodCompleted", Stage.FAILED: "PodFailed"}
    # Each condition maps to the reason why it is false, or to None if it is true.
    reasons = {
        "PodScheduled": None,
        "PodReadyToStartContainers": None if stage in (Stage.INITIALIZING, Stage.RUNNING) else unready[stage],
        "Initialized": None if _is_initialized(pod, stage) else "ContainersNotInitialized",
        "ContainersReady": unready.get(stage),
        "Ready": unready.get(stage),
    }
    true_before = {condition.type for condition in pod.status.conditions if condition.status == "True"}
    return [
        {"type": name, "status": str(not reason), "reason": reason, "lastTransitionTime": _timestamp(now)}
        for name, reason in reasons.items()
        if reason or name not in true_before
    ]


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
