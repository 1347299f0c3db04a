from datetime import UTC, datetime

import msgspec
import pytest

from moorage.sandbox.lifecycle import RUN_SECONDS, Pod, Stage, Step, next_step, status_patch

START = "2030-01-01T00:00:00Z"
T0 = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
INIT = {"name": "init"}
SIDECAR = {"name": "sidecar", "restartPolicy": "Always"}


def pod(phase=None, *, restart="Always", inits=(), run_seconds=None, grace=None, finalizers=(), **status):
    """A bound pod, which a kubelet started at T0 if it has a phase."""
    metadata = {"name": "p", "annotations": {} if run_seconds is None else {RUN_SECONDS: run_seconds}}
    if grace is not None:
        metadata |= {"deletionTimestamp": START, "deletionGracePeriodSeconds": grace, "finalizers": list(finalizers)}
    spec = {"containers": [{"name": "main"}], "initContainers": list(inits), "restartPolicy": restart}
    status |= {"phase": phase, "startTime": START} if phase else {}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Pod)


STEPS = {
    "a new pod runs at once": (pod(), Step(Stage.RUNNING)),
    "a sidecar does not hold it up": (pod(inits=[SIDECAR]), Step(Stage.RUNNING)),
    "an init container goes first": (pod(inits=[INIT]), Step(Stage.INITIALIZING)),
    "and takes a moment": (pod("Pending", inits=[INIT]), Step(Stage.RUNNING, T0 + 2)),
    "a pod that restarts never ends": (pod("Running", run_seconds="1"), None),
    "any other ends after the default time": (pod("Running", restart="Never"), Step(Stage.SUCCEEDED, T0 + 30)),
    "or after its own, counted from the end of init": (
        pod("Running", restart="OnFailure", inits=[INIT], run_seconds="0.5"),
        Step(Stage.SUCCEEDED, T0 + 2.5),
    ),
    "a finished pod stays": (pod("Succeeded", restart="Never"), None),
    "a deleted pod is stopped first": (pod("Running", grace=30), Step(Stage.FAILED)),
    "and then removed": (pod("Failed", grace=30), Step(Stage.GONE)),
    "one that only a finalizer holds is left alone": (pod("Failed", grace=0, finalizers=["keep"]), None),
    "a removal that the API server left half done is repeated": (pod("Failed", grace=0), Step(Stage.GONE)),
}


@pytest.mark.parametrize(("given", "expected"), STEPS.values(), ids=list(STEPS))
def test_next_step(given, expected):
    assert next_step(given) == expected


@pytest.mark.parametrize("text", ["soon", "5m", "", "-1", "nan", "inf"])
def test_a_run_time_that_is_no_number_of_seconds_fails_the_pod_and_says_so(text):
    given = pod("Running", restart="Never", run_seconds=text)
    status = status_patch(given, next_step(given), now=T0, address="")
    assert status["phase"] == "Failed"
    assert f"{RUN_SECONDS} is {text!r}" in status["message"]


INITS = [SIDECAR, INIT, {"name": "later"}]
# The states of: the sidecar, the two init containers, the app. Then the conditions that are true.
STATUSES = {
    "while initializing": (
        None,
        Stage.INITIALIZING,
        ["running", "running", "waiting", "waiting"],
        {"PodScheduled", "PodReadyToStartContainers"},
    ),
    "while running": (
        "Pending",
        Stage.RUNNING,
        ["running", 0, 0, "running"],
        {"PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"},
    ),
    "once finished": ("Running", Stage.SUCCEEDED, [0, 0, 0, 0], {"PodScheduled", "Initialized"}),
    "deleted while running": ("Running", Stage.FAILED, [143, 0, 0, 143], {"PodScheduled", "Initialized"}),
    "deleted during init": ("Pending", Stage.FAILED, [143, 143, "waiting", "waiting"], {"PodScheduled"}),
}


@pytest.mark.parametrize(("phase", "stage", "states", "true"), STATUSES.values(), ids=list(STATUSES))
def test_container_states_and_conditions(phase, stage, states, true):
    status = status_patch(pod(phase, inits=INITS), Step(stage), now=T0 + 5, address="198.18.0.1")
    reported = [
        detail.get("exitCode", state)
        for container in status["initContainerStatuses"] + status["containerStatuses"]
        for state, detail in container["state"].items()
    ]
    assert reported == states
    assert {condition["type"] for condition in status["conditions"] if condition["status"] == "True"} == true


def test_a_later_report_keeps_the_start_and_what_was_already_true():
    given = pod("Running", conditions=[{"type": "PodScheduled", "status": "True"}])
    status = status_patch(given, Step(Stage.SUCCEEDED), now=T0 + 5, address="198.18.0.8")
    assert status["startTime"] == START
    assert "PodScheduled" not in [condition["type"] for condition in status["conditions"]]
