"""Runs that spend the whole storm on one part of the product. They cost less than others, and find more."""

from tests.simulation.traits import Traits


def _in_turn(seed, *choices):
    """An aim's lists have lengths with no common factor, so that seeds meet every combination."""
    return choices[seed % len(choices)]


def _gangs(seed):
    return Traits(
        agents=False,
        instances=False,
        node_locks=_in_turn(seed, True, False),
        arrivals=_in_turn(seed, ("gangs",), ("gangs", "groups"), ("gangs", "pods")),
        often=_in_turn(seed, ("leave_or_join",), (), (), (), ()),
    )


def _queues(seed):
    return Traits(
        agents=False,
        instances=False,
        queues=True,
        moves=True,
        priorities=(0, 5, 9),
        arrivals=_in_turn(seed, ("pods",), ("pods", "gangs"), ("pods", "gangs", "groups")),
        often=_in_turn(seed, ("leave_or_join",), ("change_queue",), (), (), ()),
    )


def _agents(seed):
    often = _in_turn(seed, (), ("fail_device",), ("add_pod",), ("lose_device",), ("land_stray",))
    return Traits(agents=True, instances=False, arrivals=(), racks=(1,), often=often)


def _instances(seed):
    often = _in_turn(seed, (), ("delete_member",), ("crash_container",), ("cut_off",), ("delete_instance",))
    return Traits(agents=False, instances=True, arrivals=(), racks=(1,), queues=False, often=often)


AIMS = {"gangs": _gangs, "queues": _queues, "agents": _agents, "instances": _instances}  # Each gives a seed's Traits.
