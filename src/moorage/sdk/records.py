"""A Gang object in the shape of a row of Ray's placement group table."""

from typing import Any, TypedDict

from moorage.dialects import quantity
from moorage.dialects.gang_objects import GROUP_NAME, GangObject, read_status, written_bundles, written_levels
from moorage.dialects.names import NODE_ID_LABEL_KEY
from moorage.model.errors import InvalidInput
from moorage.model.gangs import NODE_LEVEL, GangStatus, Obstacle, State, Strategy

REMOVED = "REMOVED"
UNNAMED_PREFIX = "pg-"

_BY_STATE = {State.CREATED: "FINISHED", State.PREPARED: "SCHEDULING_STARTED"}
_BY_OBSTACLE = {
    Obstacle.NO_ROOM: "NO_RESOURCES",
    Obstacle.OVER_QUOTA: "NO_RESOURCES",
    Obstacle.INFEASIBLE: "INFEASIBLE",
    Obstacle.INVALID: "INFEASIBLE",
    Obstacle.REFUSED: "FAILED_TO_COMMIT_RESOURCES",
}


class Stats(TypedDict):
    end_to_end_creation_latency_ms: float
    scheduling_latency_ms: float
    scheduling_attempt: int
    highest_retry_delay_ms: float
    scheduling_state: str


class Record(TypedDict):
    placement_group_id: str
    name: str
    namespace: str
    bundles: dict[int, dict[str, float]]
    bundles_to_node_id: dict[int, str]
    strategy: str
    state: str
    message: str
    stats: Stats
    is_detached: bool
    topology_strategy: dict[str, str]
    topology_assignments: dict[str, str]


def id_of(gang: GangObject) -> str:
    """A name can be used again, so a named group goes by its uid. Any other has an id before it is stored."""
    return gang.metadata.uid.replace("-", "") if name_of(gang) else gang.metadata.name.removeprefix(UNNAMED_PREFIX)


def name_of(gang: GangObject) -> str:
    return gang.metadata.annotations.get(GROUP_NAME, gang.metadata.name)


def is_created(gang: GangObject) -> bool:
    """Raises InvalidInput if its status cannot be read."""
    status = read_status(gang)
    return status is not None and status.state is State.CREATED


def bundles_of(gang: GangObject) -> list[dict[str, float]]:
    return [{key: _amount(value) for key, value in bundle.resources.items()} for bundle in written_bundles(gang)]


def record_of(gang: GangObject, *, removed: bool = False) -> Record:
    status = GangStatus() if removed else _status(gang)
    bundles = dict(enumerate(bundles_of(gang)))
    nodes = {seat.rank: seat.node for seat in status.seats}
    levels = {level.key: level.strategy for level in written_levels(gang)}
    node_strategy = levels.pop(NODE_LEVEL, None) or levels.pop(NODE_ID_LABEL_KEY, Strategy.PACK.value)
    progress = _BY_STATE.get(status.state) or _BY_OBSTACLE.get(status.obstacle, "QUEUED")
    return Record(
        placement_group_id=id_of(gang),
        name=name_of(gang),
        namespace=gang.metadata.namespace,
        bundles=bundles,
        bundles_to_node_id={index: nodes.get(index, "") for index in bundles},
        strategy=node_strategy,
        state=REMOVED if removed else status.state.value,
        message=status.message,
        stats=Stats(
            end_to_end_creation_latency_ms=float(status.waited_ms),
            scheduling_latency_ms=float(status.planning_ms),
            scheduling_attempt=status.attempts,
            highest_retry_delay_ms=0.0,  # Groups are tried again when the cluster changes, not after a delay.
            scheduling_state=REMOVED if removed else progress,
        ),
        is_detached=not gang.spec.lease,
        topology_strategy=levels,
        topology_assignments=dict(status.domains),
    )


def _status(gang: GangObject) -> GangStatus:
    try:
        return read_status(gang) or GangStatus()
    except InvalidInput as error:
        return GangStatus(message=str(error))


def _amount(value: Any) -> float:
    """NaN for what is no amount, which plain YAML can hold. The group's message says what is wrong with it."""
    try:
        return float(quantity.parse(str(value)))
    except (InvalidInput, OverflowError):
        return float("nan")
