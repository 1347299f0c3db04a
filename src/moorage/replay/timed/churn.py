"""The churn protocol: independent draws from a trace arrive at random, and run for exponentially distributed times."""

import random
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.model.errors import InvalidInput
from moorage.replay.trace import TimedPod

DEFAULT_LIFETIME_SECONDS = 7 * 3600  # The mean in openb's default trace is 7.2 hours.
DEFAULT_LIFETIMES = 4  # The length of a run.
_MOST_LOAD = 10
_MOST_PODS = 5_000_000


def churn(
    pods: Sequence[TimedPod],
    capacity: float,
    *,
    load: float,
    lifetime: float,
    duration: float,
    seed: int,
    head_start: bool = True,
) -> list[TimedPod]:
    """Arrivals that would keep `load` times `capacity` busy if none had to wait. A gang is drawn as one.

    With a head start, as many arrive at time 0 as would be running by then, so the load is steady from the first.
    """
    if not 0 < load <= _MOST_LOAD:
        raise InvalidInput(f"the load is {load}, but it must be above 0 and at most {_MOST_LOAD}. Write 0.9 for 90%")
    if not capacity:
        raise InvalidInput("no node has a GPU, so there is no capacity to load")
    units = _units(pods)
    if not (demand := sum(pod.shape.demand for pod in pods)):
        raise InvalidInput("no pod of the trace asks for a GPU, so no number of them makes a load")
    running = load * capacity * len(units) / demand
    if (expected := running * (1 + duration / lifetime) * len(pods) / len(units)) > _MOST_PODS:
        raise InvalidInput(
            f"that would take about {expected:,.0f} pods, and {_MOST_PODS:,} is the most. "
            "Shorten --duration or lengthen --lifetime"
        )
    rng, drawn = random.Random(seed), []
    for number, moment in enumerate(_moments(rng, running / lifetime, -lifetime if head_start else 0, duration)):
        unit, seconds = rng.choice(units), rng.expovariate(1 / lifetime)
        standing = unit[0].standing
        for pod in unit:
            own = replace(pod.standing, gang=f"{standing.gang}-{number}") if standing.gang else standing
            drawn.append(TimedPod(f"{pod.name}-{number}", pod.shape, own, max(moment, 0), seconds))
    return drawn


def _units(pods: Sequence[TimedPod]) -> list[list[TimedPod]]:
    units: dict[tuple[str, ...], list[TimedPod]] = {}
    for pod in sorted(pods, key=lambda pod: pod.name):
        standing = pod.standing
        units.setdefault((standing.namespace, standing.gang) if standing.gang else (pod.name,), []).append(pod)
    return list(units.values())


def _moments(rng: random.Random, rate: float, moment: float, end: float) -> Iterator[float]:
    while (moment := moment + rng.expovariate(rate)) < end:
        yield moment
