"""What a kubelet would report about a pod whose containers do nothing. No I/O and no clock.

    bound ─> INITIALIZING ─> RUNNING ─> SUCCEEDED      (the first only with init containers, the last only if it
      └────────────┴────────────┴─────> FAILED          does not restart; FAILED when deleted or badly annotated)

Each step follows from the pod as stored, so a missed or repeated event changes nothing.
"""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any

from msgspec import Struct, field

RUN_SECONDS = "moorage.dev/run-seconds"  # A pod annotation.
DEFAULT_RUN_SECONDS = 30.0
INIT_SECONDS = 2.0
GATED = "ReadinessGatesNotReady"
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
    finalizers: list[str] = []


class Variable(Struct, rename="camel"):
    name: str
    value: str = ""
    value_from: dict[str, dict[str, Any]] | None = None


class Mount(Struct, rename="camel"):
    mount_path: str


class Container(Struct, rename="camel"):
    name: str
    image: str = ""
    restart_policy: str = ""  # "Always" makes an init container a sidecar.
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []
    env_from: list[object] = []
    working_dir: str = ""
    volume_mounts: list[Mount] = []


class Gate(Struct, rename="camel"):
    condition_type: str


class Spec(Struct, rename="camel"):
    containers: list[Container]
    init_containers: list[Container] = []
    node_name: str = ""
    restart_policy: str = "Always"
    service_account_name: str = ""
    readiness_gates: list[Gate] = []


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

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def passes_gates(self) -> bool:
        return all(self.holds(gate.condition_type) for gate in self.spec.readiness_gates)

    def holds(self, condition: str) -> bool:
        return any(found.type == condition and found.status == "True" for found in self.status.conditions)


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
    if pod.metadata.deletion_timestamp:
        if not pod.finished:
            return Step(Stage.FAILED)
        # Finalizers are others' business. With none and no grace left, the API server died in mid-deletion.
        return Step(Stage.GONE) if pod.metadata.deletion_grace_period_seconds or not pod.metadata.finalizers else None
    if pod.finished:
        return None
    if pod.status.start_time is None:
        return Step(Stage.INITIALIZING if _init_seconds(pod) else Stage.RUNNING)
    apps_start = pod.status.start_time.timestamp() + _init_seconds(pod)
    if pod.status.phase == "Pending":
        return Step(Stage.RUNNING, due=apps_start)
    # With its gates passed, a Ready condition that is false for another reason is someone's experiment, and stays.
    held_back = any(found.type == "Ready" and found.reason == GATED for found in pod.status.conditions)
    if held_back if pod.passes_gates else pod.holds("Ready"):
        return Step(Stage.RUNNING)
    return None if pod.spec.restart_policy == "Always" else _ending(pod, apps_start)


def status_patch(pod: Pod, step: Step, *, now: float, address: str) -> dict[str, Any]:
    """The pod's status after `step`, as a strategic merge patch."""
    start = pod.status.start_time.timestamp() if pod.status.start_time else now
    init_states, app_state = _container_states(pod, step.stage, start=start, now=now)
    status: dict[str, Any] = {
        "phase": _PHASES[step.stage],
        "startTime": timestamp(start),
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


State = dict[str, dict[str, Any]]


def _container_states(pod: Pod, stage: Stage, *, start: float, now: float) -> tuple[list[State], State]:
    """The state of each init container, and the state that all app containers share."""
    apps_start = min(now, start + _init_seconds(pod))
    exit_code = {Stage.SUCCEEDED: 0, Stage.FAILED: _TERMINATED_BY_SIGTERM}.get(stage)

    def alive_since(since: float) -> State:
        return {"running": {"startedAt": timestamp(since)}} if exit_code is None else ended(since, now, exit_code)

    if _is_initialized(pod, stage):
        done = ended(start, apps_start, 0)
        return [alive_since(start) if _is_sidecar(c) else done for c in pod.spec.init_containers], alive_since(
            apps_start
        )
    # The first ordinary init container takes all of the time, and the sidecars before it are up.
    waiting: State = {"waiting": {"reason": "PodInitializing"}}
    first = [_is_sidecar(container) for container in pod.spec.init_containers].index(False)
    return [alive_since(start) if n <= first else waiting for n in range(len(pod.spec.init_containers))], waiting


def _is_initialized(pod: Pod, stage: Stage) -> bool:
    return stage is Stage.RUNNING or pod.status.phase != "Pending" or not _init_seconds(pod)


def ended(start: float, end: float, exit_code: int) -> State:
    reason = "Error" if exit_code else "Completed"
    times = {"startedAt": timestamp(start), "finishedAt": timestamp(end)}
    return {"terminated": {"exitCode": exit_code, "reason": reason, **times}}


def _container_status(pod: Pod, container: Container, state: State, *, is_init: bool = False) -> dict[str, Any]:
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
    reasons = {
        "PodScheduled": None,
        "PodReadyToStartContainers": None if stage in (Stage.INITIALIZING, Stage.RUNNING) else unready[stage],
        "Initialized": None if _is_initialized(pod, stage) else "ContainersNotInitialized",
        "ContainersReady": unready.get(stage),
        "Ready": unready.get(stage, None if pod.passes_gates else GATED),
    }
    return condition_patches(pod, reasons, now)


def condition_patches(pod: Pod, reasons: Mapping[str, str | None], now: float) -> list[dict[str, str | None]]:
    """Each condition maps to the reason why it is false, or to None if it is true."""
    return [
        {"type": name, "status": str(not reason), "reason": reason, "lastTransitionTime": timestamp(now)}
        for name, reason in reasons.items()
        if reason or not pod.holds(name)
    ]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
