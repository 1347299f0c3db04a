"""One plan of moves, as the leader follows it.

Pending --checked, room held--> Moving --stored, evicted, all placed--> Done
   |                              |
   +-----------stale--------------+--refused, out of time, deleted----> Failed
"""

from dataclasses import dataclass, field

from moorage.dialects.defrag import Spec, Status
from moorage.kube.resources import Ref
from moorage.model.occupants import Occupant
from moorage.placement.holds import Heir, Hold


@dataclass(slots=True, eq=False)
class Plan:
    name: str
    spec: Spec
    status: Status = field(default_factory=Status)
    uid: str = ""  # Of its object, once it has one.
    stored: Status = field(default_factory=Status)  # What that object says.
    hold: Hold | None = None  # The newcomer's.
    evicting: bool = False  # This leader has asked for its evictions.
    successors: dict[int, str] = field(default_factory=dict)  # The uids of replacements, by their move's position.
    arrived: set[int] = field(default_factory=set)  # The positions of those that have a node.

    @property
    def heir(self) -> Heir:
        newcomer = self.spec.newcomer
        return (newcomer.namespace, newcomer.name) if newcomer.kind == "Gang" else newcomer.uid


class Effects:
    """What the outside world is asked to do. This base does nothing, so no pod moves."""

    def can_store(self) -> bool:
        """While it cannot, automatic mode makes no plans."""
        return True

    def store(self, plan: Plan) -> None:
        """Its status has changed. Call `Mover.stored(plan, status)` once that is safe: evictions wait for it."""

    def store_again(self, plan: Plan) -> None:
        """It has ended, and its object says otherwise. An earlier write may have landed after the last."""

    def evict(self, plan: Plan, pod: Occupant) -> None:
        """Its controller is expected to replace it. Call `Mover.not_evicted` if it stays."""

    def discard(self, plan: Plan) -> None:
        """It ended long ago."""

    def unreadable(self, ref: Ref, error: str) -> None:
        """An object that is no plan in any version known here. Nothing moves for it."""
