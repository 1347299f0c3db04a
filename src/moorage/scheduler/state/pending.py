"""A pod that waits for a node, and who hears of it."""

from collections.abc import Mapping
from dataclasses import dataclass

from moorage.dialects import objects, writes
from moorage.dialects.handover import Outline
from moorage.dialects.pods import PodReader
from moorage.dialects.rules import UnsupportedRule
from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Order
from moorage.kube.resources import Ref
from moorage.model.errors import InvalidInput
from moorage.model.quotas import Account
from moorage.model.requests import Request


@dataclass(slots=True, eq=False)
class PendingPod:
    ref: Ref
    order: Order
    version: str
    labels: Mapping[str, str]
    need: Request | Waiting  # What it asks for, or why that cannot be considered.
    shown: Waiting | None  # What its condition says now.
    account: Account
    outline: Outline
    has_seat: bool

    @property
    def priority(self) -> int:
        return -self.order[0]


class Listener:
    """Hears of changes. This base ignores them."""

    def request_arrived(self, request: Request) -> None:
        """A pod of ours is seen for the first time, whether or not it has a node."""

    def pod_pending(self, pod: PendingPod) -> None:
        """The pod is new, or what it needs has changed, or it was forgotten."""

    def pod_left(self, pod: PendingPod) -> None:
        """It no longer waits for a decision."""

    def pod_settled(self, pod: PendingPod) -> None:
        """It left when it was assumed, and now it is bound or gone."""

    def node_gained(self, name: str) -> None:
        """The node may now take something that it could not before."""

    def quota_changed(self) -> None: ...


def read_need(pod: objects.Pod, reader: PodReader) -> Request | Waiting:
    try:
        return reader.request(pod)
    except InvalidInput as error:
        reason = writes.UNSUPPORTED_RULE if isinstance(error, UnsupportedRule) else writes.INVALID_REQUEST
        return Waiting(reason, writes.clipped(f"pod {pod.metadata.namespace}/{pod.metadata.name}: {error}"))


def shown_on(pod: objects.Pod) -> Waiting | None:
    condition = pod.condition(writes.SCHEDULED)
    return Waiting(condition.reason, condition.message) if condition and condition.status == "False" else None
