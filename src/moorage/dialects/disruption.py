"""Disruption budgets, evictions, and what a pod says about being disturbed."""

from datetime import datetime

from msgspec import field

from moorage.dialects import objects
from moorage.dialects.rules import read_selector
from moorage.dialects.writes import Body
from moorage.model.errors import InvalidInput
from moorage.model.occupants import Budget

MOVABLE = "moorage.dev/movable"
PREEMPTED = "PreemptionByScheduler"  # The reason of a victim's DisruptionTarget condition.


class _Metadata(objects.Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0


class _Spec(objects.Wire):
    selector: objects.LabelSelector | None = None


class _Status(objects.Wire):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = field(default_factory=dict)


class PodDisruptionBudget(objects.Wire):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def read_budget(budget: PodDisruptionBudget) -> Budget:
    """One that its controller has yet to see allows nothing. One that cannot be read covers every pod too."""
    metadata, status = budget.metadata, budget.status
    try:
        selector = None if budget.spec.selector is None else read_selector(budget.spec.selector)
    except InvalidInput:
        return Budget(namespace=metadata.namespace, name=metadata.name)
    return Budget(
        namespace=metadata.namespace,
        name=metadata.name,
        selector=selector,
        allowed=status.disruptions_allowed if status.observed_generation >= metadata.generation else 0,
        counted=frozenset(status.disrupted_pods),
    )


def seconds_of(stamp: str | None) -> float | None:
    """Since 1970."""
    try:
        return datetime.fromisoformat(stamp).timestamp() if stamp else None
    except (ValueError, OverflowError):
        return None


def bound_at(pod: objects.Pod) -> float | None:
    for condition in pod.status.conditions:
        if condition.type == "PodScheduled" and condition.status == "True" and condition.last_transition_time:
            return seconds_of(condition.last_transition_time)
    return seconds_of(pod.status.start_time)


def eviction(namespace: str, name: str, uid: str, *, dry_run: bool = False) -> Body:
    """The uid keeps it from evicting a later pod of the same name."""
    options: Body = {"preconditions": {"uid": uid}}
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": options | {"dryRun": ["All"]} if dry_run else options,
    }


def nomination(uid: str, node: str) -> Body:
    """A patch of a pod's status. An empty node clears it."""
    return {"metadata": {"uid": uid}, "status": {"nominatedNodeName": node or None}}
