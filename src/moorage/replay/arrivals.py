"""Turns a trace into an arrival list at a chosen load, by the protocol of the FGD paper (Weng et al., ATC 2023)."""

import itertools
import random
from collections.abc import Iterator, Sequence

from moorage.model.errors import InvalidInput
from moorage.replay.trace import TracePod

_MOST_LOAD = 10


def arrivals(pods: Sequence[TracePod], capacity: int, *, load: float, seed: int) -> list[TracePod]:
    """Shuffle `pods`, then drop or repeat some at random until they ask for `load` times `capacity`.

    The result depends on the set of pods and the seed, not on the order in which the pods are given.
    """
    if not 0 < load <= _MOST_LOAD:
        raise InvalidInput(f"the load is {load:g}, but it must be above 0 and at most {_MOST_LOAD}. Write 1.3 for 130%")
    demand = sum(pod.shape.demand for pod in pods)
    if not demand:
        raise InvalidInput("no pod asks for a GPU, so no number of them reaches a load. Replay them in file order")
    rng = random.Random(seed)
    by_name = sorted(pods, key=lambda pod: pod.name)
    order = rng.sample(by_name, k=len(by_name))
    room = load * capacity - demand
    if room > 0:
        order.extend(_repeats(by_name, room, rng))
        return order
    while room < 0:
        room += order.pop(rng.randrange(len(order))).shape.demand
    return order


def _repeats(pods: Sequence[TracePod], room: float, rng: random.Random) -> Iterator[TracePod]:
    """Draw pods with replacement, under new names, until `room` is used up."""
    taken = {pod.name for pod in pods}
    numbers = itertools.count(1)
    # The protocol compares the share of one device, so a last pod with several may overshoot.
    while (drawn := rng.choice(pods)).shape.gpu_milli <= room:
        names = (f"{drawn.name}-copy-{number}" for number in numbers)
        yield TracePod(next(name for name in names if name not in taken), drawn.shape)
        room -= drawn.shape.demand
