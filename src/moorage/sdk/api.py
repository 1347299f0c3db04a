"""The calls that users make. They block, and any thread may make them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Self, overload

from moorage.dialects.gang_objects import GangObject, written_bundles
from moorage.dialects.gangs.native import BUNDLE, GANG
from moorage.sdk import arguments, records, session
from moorage.sdk.groups import Groups, PlacementGroupRemoved
from moorage.sdk.records import Record


class PlacementGroupID(str):
    """Hexadecimal text, and a key of the table. Code written for Ray calls `hex` to get that."""

    def hex(self) -> str:
        return str(self)


class PlacementGroup:
    """A handle, from `placement_group` or `get_placement_group`. A `with` block removes the group at its end."""

    def __init__(self, gang: GangObject, home: tuple[session.Session, Groups] | None = None) -> None:
        self._gang = gang
        self._home = home
        self.id = PlacementGroupID(records.id_of(gang))

    @property
    def name(self) -> str:
        """As it was given. Empty for an unnamed group."""
        return records.name_of(self._gang)

    @property
    def namespace(self) -> str:
        return self._gang.metadata.namespace

    @property
    def bundle_specs(self) -> list[dict[str, float]]:
        return records.bundles_of(self._gang)

    @property
    def bundle_count(self) -> int:
        return len(written_bundles(self._gang))

    @property
    def labels(self) -> dict[str, str]:
        """The labels by which a pod joins any of its bundles."""
        return {GANG: self._gang.metadata.name}

    def bundle_labels(self, index: int) -> dict[str, str]:
        """The labels by which a pod joins one bundle. As in Ray, -1 means any."""
        if isinstance(index, bool) or not isinstance(index, int) or not -1 <= index < self.bundle_count:
            raise ValueError(f"the bundle index is {index!r}. Use 0 to {self.bundle_count - 1}, or -1 for any.")
        return self.labels if index == -1 else self.labels | {BUNDLE: str(index)}

    def wait(self, timeout_seconds: float = 30) -> bool:
        """Whether every bundle is reserved, now or within the time given. False at once for a removed group."""
        seconds = arguments.seconds(timeout_seconds, "timeout_seconds")
        try:
            return session.current().background.run(self._groups().wait(self._gang, seconds))
        except PlacementGroupRemoved:
            return False

    def ready(self) -> Future[Self]:
        """A new future, which gives this handle once every bundle is reserved, or fails if the group is removed."""
        groups = self._groups()

        async def created() -> Self:
            await groups.until_created(self._gang)
            return self

        return session.current().background.submit(created())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        remove_placement_group(self)

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, PlacementGroup) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> tuple[type[Self], tuple[GangObject]]:
        if self._home and self._home[0] is session.current():  # Whoever unpickles it must find the object.
            self._home[0].background.run(self._home[1].stored(self._gang))
        return type(self), (self._gang,)

    def __repr__(self) -> str:
        return f"<PlacementGroup {self.namespace}/{self._gang.metadata.name} {self.id}>"

    def _groups(self) -> Groups:
        """A handle keeps to its cluster. One that was unpickled or inherited finds it through KUBECONFIG."""
        here = session.current()
        if self._home is None or self._home[0] is not here:
            self._home = here, here.groups(self.namespace)
        return self._home[1]


def placement_group(
    bundles: Sequence[Mapping[str, float]],
    strategy: str | None = None,
    name: str = "",
    lifetime: str | None = None,
    bundle_label_selector: Sequence[Mapping[str, str]] | None = None,
    topology_strategy: Mapping[str, str] | None = None,
    *,
    repair_seconds: float | None = None,
    tolerations: Sequence[Mapping[str, str]] | None = None,
    namespace: str | None = None,
) -> PlacementGroup:
    """Ask for room for all of `bundles`, or none. Returns before anything is reserved.

    Args:
        bundles: A list of amounts, such as `{"CPU": 2, "GPU": 1}`. Each lies on one node.
        strategy: How they share nodes: PACK (the default), SPREAD, STRICT_PACK or STRICT_SPREAD.
        name: Unique in the namespace, for `get_placement_group`.
        lifetime: None ends the group with this process. "detached" keeps it until it is removed.
        bundle_label_selector: For each bundle, node labels and their values: "x", "!x", "in(x,y)" or "!in(x,y)".
        topology_strategy: Instead of `strategy`, one for each node label, widest first. NODE_ID_LABEL_KEY is the node.
        repair_seconds: How long a broken group waits for room in its domain before it may move. None is for ever.
        tolerations: As in a pod.
        namespace: None takes that of the kubeconfig's context.

    Raises:
        ValueError: An argument is wrong, or the name is taken.
    """
    spec = arguments.group_spec(
        bundles, strategy, bundle_label_selector, topology_strategy, repair_seconds, tolerations
    )
    object_name, detached = arguments.object_name(name), arguments.is_detached(lifetime)
    here, groups = _open(namespace)
    gang = here.background.run(groups.create(object_name, name, spec, detached=detached))
    return PlacementGroup(gang, (here, groups))


def get_placement_group(placement_group_name: str, *, namespace: str | None = None) -> PlacementGroup:
    """The group of this name, whoever made it. Raises ValueError if there is none."""
    if not placement_group_name:
        raise ValueError("placement_group_name is empty. Only a named group can be looked up.")
    object_name = arguments.object_name(placement_group_name)
    here, groups = _open(namespace)
    gang = here.background.run(groups.find(object_name))
    if gang is None or records.name_of(gang) != placement_group_name:
        raise ValueError(f"there is no placement group {placement_group_name!r} in the namespace {groups.namespace}.")
    return PlacementGroup(gang, (here, groups))


def remove_placement_group(placement_group: PlacementGroup) -> None:
    """Delete it, if it still exists. The scheduler then deletes its pods and frees its room."""
    _check_handle(placement_group)
    session.current().background.run(placement_group._groups().remove(placement_group._gang))


@overload
def placement_group_table(placement_group: PlacementGroup) -> Record: ...
@overload
def placement_group_table(placement_group: None = None, *, namespace: str | None = None) -> dict[str, Record]: ...
def placement_group_table(
    placement_group: PlacementGroup | None = None, *, namespace: str | None = None
) -> Record | dict[str, Record]:
    """One group's record, or by id those of a namespace's groups and of the latest that this process removed."""
    if placement_group is None:
        here, groups = _open(namespace)
        present, removed = here.background.run(groups.survey())
        table = {records.id_of(gang): records.record_of(gang) for gang in present}
        return table | {records.id_of(gang): records.record_of(gang, removed=True) for gang in removed}
    _check_handle(placement_group)
    gang = session.current().background.run(placement_group._groups().refresh(placement_group._gang))
    return records.record_of(gang or placement_group._gang, removed=gang is None)


def _open(namespace: str | None) -> tuple[session.Session, Groups]:
    arguments.check_namespace(namespace)
    here = session.current()
    return here, here.groups(namespace)


def _check_handle(value: object) -> None:
    if not isinstance(value, PlacementGroup):
        raise ValueError(f"placement_group is {value!r}. Use a handle from placement_group or get_placement_group.")
