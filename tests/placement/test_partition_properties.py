"""Seeded comparisons with brute force, over partitions and every option of an ask."""

import itertools
import random

import pytest

from moorage.model.devices import DeviceSelector, Role, Share
from moorage.model.partitions import Partition
from moorage.model.requests import Booking, DeviceKey, DevicePolicy, Policy, Request
from moorage.placement.fit import fit, misses
from moorage.placement.preferences import tightest
from moorage.planning.room import Room
from tests.placement.builds import HARD, MIG, TEMPLATED, ask, card, engine_of, linked

BUILDS = [{"slots": 3}, {"cores": 200, "numbered": True}, {"cores": 60}, MIG, MIG, TEMPLATED, HARD]


def random_request(rng):
    def one(role):
        return ask(
            rng.choice([0, 4000, 4000, 6000, 15000]),
            rng.choice([0, 0, 0, 10, 30, 100]),
            role=role,
            count=rng.choice([1, 1, 2]),
            selector=DeviceSelector(barred_ids=frozenset(rng.sample("ABC", rng.random() < 0.2))),
            sharing=rng.choice(["", "", "", "", "x"]),
            **{flag: rng.random() < 0.15 for flag in ("sole", "relative_cores", "generous")},
            **{flag: rng.random() < 0.4 for flag in ("one_numa", "partitioned")},
        )

    roles = rng.choice([[], [], [Role.APP], [Role.APP], [Role.INIT], [Role.SIDECAR, Role.INIT]])
    policy = rng.choice([None, DevicePolicy(tuple(rng.sample(list(DeviceKey), rng.randrange(3))))])
    return Request(asks=tuple(map(one, [*roles, Role.APP])), device_policy=policy)


def shares_allowed(wish, device):
    """Every share that the ask could have of an idle device."""
    if device.id in wish.selector.barred_ids:
        return []
    memory, cutting = wish.memory_mib or device.memory_mib, device.partitioning
    sole = wish.sole or wish.cores == 100
    profiles = [p for p in cutting.profiles if p.memory_mib >= memory] if cutting else []
    if cutting and cutting.by_cores:
        profiles = [profile for profile in cutting.profiles if profile.cores >= wish.cores]
        profiles = [[p for p in profiles if p.units[0] == profiles[0].units[0]][-wish.generous]]
    elif cutting and cutting.required:
        profiles = profiles or cutting.profiles[-1:]
    else:
        profiles = profiles[: wish.partitioned]
    if profiles:
        return [
            Share(device.id, profile.memory_mib, profile.cores, sole, wish.sharing, Partition(profile.name, span))
            for profile in profiles
            for span in profile.spans or [None]
        ]
    cores = device.cores * wish.cores // 100 if wish.relative_cores else min(wish.cores, device.cores)
    return [Share(device.id, max(memory, device.memory_mib * wish.partitioned), cores, sole, wish.sharing)]


def choices(wish, devices):
    options = [(device, share) for device in devices for share in shares_allowed(wish, device)]
    for choice in itertools.combinations(options, wish.count):
        distinct = [device.id for device, _ in choice if not (device.partitioning and device.partitioning.repeats)]
        numa_nodes = {device.numa for device, _ in choice}
        if len(set(distinct)) == len(distinct) and not (wish.one_numa and len(numa_nodes) > 1):
            yield tuple(share for _, share in choice)


def can_run_together(device, shares):
    shares = [share for share in shares if share.device == device.id]
    partitions = [share.partition for share in shares if share.partition]
    units = zip(*(device.partitioning.profile_named(partition.profile).units for partition in partitions), strict=True)
    slices = [at for p in partitions if p.span for at in range(p.span.start, p.span.start + p.span.size)]
    numbers = [share.number for share in shares if share.number is not None]
    return (
        sum(share.memory_mib for share in shares) <= device.memory_mib
        and sum(share.cores for share in shares if not share.partition) <= device.cores
        and len(shares) <= (1 if any(share.sole for share in shares) else device.slots)
        and len({share.sharing for share in shares}) <= 1
        and all(sum(unit) <= device.partitioning.units[at] for at, unit in enumerate(units))
        and all(len(set(items)) == len(items) for items in (slices, numbers))
    )


def moments(roles_and_shares):
    """The shares that a pod holds during each init container, and after them."""
    running = []
    for role, shares in roles_and_shares:
        if role is Role.INIT:
            yield [*running, *shares]
        else:
            running += shares
    yield running


def fits_by_trying_everything(devices, held, asks):
    def leaves_cores(device, wish, shares):
        """Stricter than the engine, for which the order of containers can matter here."""
        taken = sum(share.cores for share in (*held, *shares) if share.device == device.id)
        if device.partitioning and device.partitioning.required:
            before = sum(share.cores for share in held if share.device == device.id)
            return device.partitioning.by_cores or not wish.cores or before + wish.cores <= device.cores
        return taken < device.cores or all(share.cores for share in shares if share.device == device.id)

    def extend(chosen):
        pod = list(zip((wish.role for wish in asks), chosen, strict=False))
        for shares in moments(pod):
            if not all(can_run_together(device, [*held, *shares]) for device in devices):
                return False
        everything = [share for shares in chosen for share in shares]
        for wish, shares in zip(asks, chosen, strict=False):
            if not all(leaves_cores(by_id[share.device], wish, everything) for share in shares):
                return False
        return len(chosen) == len(asks) or any(extend([*chosen, new]) for new in choices(asks[len(chosen)], devices))

    by_id = {device.id: device for device in devices}
    return extend([])


def copies_that_fit(book, request):
    draft, count = book.draft(), 0
    while booking := fit(draft, request, tightest):
        draft.bookings[f"copy {count}"] = booking
        draft.apply(booking, 1)
        count += 1
    return count


# One seed keeps the brute-force judge busy for longer than all the others together.
@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.lengthy] * (n == 25)) for n in range(36)])
def test_what_fits_is_placed_and_nothing_is_over_committed(seed):
    rng = random.Random(seed)
    builds = rng.sample(BUILDS, 2)
    devices = [card(id, numa=rng.randrange(2), **rng.choice(builds)) for id in "ABC"]
    wirings = rng.choice([(), linked(3, {(0, 2): 100, (0, 1): 10})])
    engine, running, placed = engine_of(*devices, wirings=wirings, policy=list(Policy)[seed % 3]), {}, 0
    book, room = engine.ledger.nodes["n"], Room(engine.ledger)
    for step in range(80):
        if running and rng.random() < 0.3:
            del running[key := rng.choice(sorted(running))]
            engine.release(key)
            continue
        request, held = random_request(rng), [share for shares in running.values() for share in shares]
        engine.observe(request)
        booking = engine.choose(request)
        assert bool(booking) == (not misses(book, request))
        assert room.of(request)[book.row] >= copies_that_fit(book, request)
        if booking is None:
            assert not fits_by_trying_everything(devices, held, request.asks)
            continue
        for wish, grant in zip(request.asks, booking.grants, strict=True):
            plain = {Share(s.device, s.memory_mib, s.cores, s.sole, s.sharing, s.partition) for s in grant.shares}
            assert plain in map(set, choices(wish, devices))
        for shares in moments((grant.role, grant.shares) for grant in booking.grants):
            assert all(can_run_together(device, [*held, *shares]) for device in devices)
        engine.book(str(step), booking)
        assert not book.faults
        lasting = tuple(grant for grant in booking.grants if grant.role is not Role.INIT)
        engine.book(str(step), Booking(node="n", grants=lasting))
        running[str(step)] = [share for grant in lasting for share in grant.shares]
        placed += 1
    assert placed > 3
