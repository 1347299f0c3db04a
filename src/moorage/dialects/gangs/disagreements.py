"""Says how two members' declarations differ, in the terms of the format that they use."""

from moorage.dialects.gangs import kueue, leaderworkerset, native
from moorage.model.gangs import Declaration, GangSpec, Level, Topology

# Pods that take their size from one object can differ only by overriding it.
_SIZE_KEYS = ((kueue.NOUN, kueue.TOTAL), (leaderworkerset.KIND.noun, leaderworkerset.SIZE))
_NO_TOPOLOGY = Topology()


def disagreement(a: Declaration, b: Declaration) -> str:
    """Such as "moorage.dev/gang-size is 4 and 5". Empty if their specs are equal."""
    size_key = next((key for noun, key in _SIZE_KEYS if a.source.startswith(noun)), native.SIZE)
    ours, theirs = a.spec, b.spec
    if ours is None or theirs is None:
        return "" if ours is theirs else f"{size_key} is {_size(ours)} and {_size(theirs)}"
    topology_key = native.TOPOLOGY
    if a.source != native.SOURCE:
        topology_key = f"the topology, from {native.TOPOLOGY} or the annotations of Kueue or the owner,"
    fields = (
        (size_key, _size),
        (topology_key, _topology),
        (native.REPAIR, _repair),
        ("the PodGroup's minTaskMember", _roles),
        ("the size", lambda spec: "fixed" if spec.counts_finished else "what an Indexed Job has left to run"),
        ("the start order", lambda spec: "leader first" if spec.leader_first else "all at once"),
    )
    for name, describe in fields:
        if (one := describe(ours)) != (other := describe(theirs)):
            return f"{name} is {one} and {other}"
    return "" if ours == theirs else f"label {leaderworkerset.NAME} names sets whose worker templates differ"


def _size(spec: GangSpec | None) -> str:
    return "unset" if spec is None else str(spec.minimum)


def _topology(spec: GangSpec) -> str:
    levels: tuple[Level, ...] = spec.topology.levels
    if levels[-1:] == _NO_TOPOLOGY.levels:  # The default, which the user did not write.
        levels = levels[:-1]
    text = ",".join(map(str, levels)) or "unset"
    return f"{text} with an extra leader" if spec.topology.slice_offset else text


def _repair(spec: GangSpec) -> str:
    return "never" if spec.repair_seconds is None else str(spec.repair_seconds).removesuffix(".0")


def _roles(spec: GangSpec) -> str:
    return ",".join(f"{role}={count}" for role, count in spec.role_minimums) or "unset"
