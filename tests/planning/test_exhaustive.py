"""The planner against a search that tries every assignment and shares no code with it."""

import itertools
import random
from collections import Counter

import pytest

from moorage.dialects.vendors import NVIDIA
from moorage.model.devices import Ask, Device
from moorage.model.gangs import NODE_LEVEL, Level, Strategy, topology_of
from moorage.model.nodes import Node
from moorage.model.requests import Request
from moorage.placement.ledger import Ledger
from moorage.placement.steps import finish
from moorage.planning.planner import Planner, Problem


def random_case(rng):
    nodes = []
    for index in range(rng.randint(1, 5)):
        labels = {key: rng.choice("ab") for key in ("zone", "rack") if rng.random() < 0.9}
        devices = tuple(
            Device(id=f"n{index}-{n}", index=n, kind=NVIDIA, model="Z", memory_mib=rng.choice((6, 10)), slots=3)
            for n in range(rng.randint(0, 3))
        )
        nodes.append(Node(name=f"n{index}", allocatable={"cpu": rng.randint(2, 8)}, devices=devices, labels=labels))

    def request():
        ask = Ask(kind=NVIDIA, count=rng.choice((1, 1, 2)), memory_mib=rng.randint(2, 6), cores=rng.choice((0, 30, 50)))
        return Request(resources=(("cpu", rng.randint(1, 3)),), asks=(ask,) if rng.random() < 0.7 else ())

    kinds = [request() for _ in range(rng.randint(1, 3))]
    members = [rng.choice(kinds) for _ in range(rng.randint(1, 5))]
    keys = [key for key in ("zone", "rack") if rng.random() < 0.6] + [NODE_LEVEL]
    sliced = rng.choice([*keys, None, None, None])
    levels = [Level(key, rng.choice([*Strategy, Strategy.PACK]), 2 * (key == sliced)) for key in keys]
    return nodes, members, topology_of(levels, slice_offset=rng.choice((0, 0, 1)))


def obeys(topology, homes):
    """`homes` has each member's node, by rank."""
    levels = topology.levels

    def domain(node, depth):
        return tuple(node.name if lv.key == NODE_LEVEL else node.labels.get(lv.key) for lv in levels[: depth + 1])

    for depth, level in enumerate(levels):
        here = {rank: domain(node, depth) for rank, node in homes.items()}
        if (level.strategy.strict or level.slice_size) and any(path[-1] is None for path in here.values()):
            return False
        size = next((lv.slice_size for lv in levels[depth:] if lv.slice_size), 0)
        unit = {rank: max(rank - topology.slice_offset, 0) // size if size else rank for rank in homes}
        scope = max((d + 1 for d in range(depth) if not levels[d].strategy.packs), default=0)
        for a, b in itertools.combinations(homes, 2):
            together = here[a] == here[b]
            if unit[a] == unit[b] and not together:
                return False
            if level.strategy is Strategy.STRICT_SPREAD and unit[a] != unit[b] and together:
                return False
            if level.strategy is Strategy.STRICT_PACK and here[a][:scope] == here[b][:scope] and not together:
                return False
    return True


def within_capacity(node, requests, devices_by_member):
    load = Counter()
    for request, devices in zip(requests, devices_by_member, strict=True):
        load["cpu"] += request.resources[0][1]
        for device in devices:
            load.update({(device, "mib"): request.asks[0].memory_mib, (device, "cores"): request.asks[0].cores})
            load[device, "slots"] += 1
    return load["cpu"] <= node.allocatable["cpu"] and all(
        load[d.id, "mib"] <= d.memory_mib and load[d.id, "cores"] <= 100 and load[d.id, "slots"] <= d.slots
        for d in node.devices
    )


def holds(node, requests):
    ids = [device.id for device in node.devices]
    choices = [itertools.combinations(ids, request.asks[0].count if request.asks else 0) for request in requests]
    return any(within_capacity(node, requests, devices) for devices in itertools.product(*choices))


def fits_somehow(nodes, wanted, topology, fixed):
    for choice in itertools.product(nodes, repeat=len(wanted)):
        homes = dict(zip(wanted, choice, strict=True))
        if obeys(topology, homes | fixed) and all(
            holds(node, [wanted[rank] for rank in wanted if homes[rank] is node]) for node in nodes
        ):
            return True
    return False


def check(planner, nodes, wanted, topology, fixed):
    problem = Problem(topology=topology, wanted=wanted, fixed={rank: node.name for rank, node in fixed.items()})
    plan = finish(planner.plan(problem))
    assert isinstance(plan, dict) == fits_somehow(nodes, wanted, topology, fixed), plan
    if not isinstance(plan, dict):
        assert not plan.limited
        return None
    homes = {rank: next(node for node in nodes if node.name == plan[rank].node) for rank in wanted}
    assert obeys(topology, homes | fixed)
    for node in nodes:
        ranks = [rank for rank in wanted if homes[rank] is node]
        devices = [[share.device for grant in plan[rank].grants for share in grant.shares] for rank in ranks]
        assert [len(set(ids)) for ids in devices] == [sum(ask.count for ask in wanted[rank].asks) for rank in ranks]
        assert within_capacity(node, [wanted[rank] for rank in ranks], devices)
    return homes


@pytest.mark.parametrize("batch", range(8))
def test_agrees_with_exhaustive_search_on_new_gangs_and_repairs(batch):
    verdicts = Counter()
    for seed in range(200 * batch, 200 * (batch + 1)):
        rng = random.Random(seed)
        nodes, members, topology = random_case(rng)
        print("seed", seed)
        ledger = Ledger()
        for node in nodes:
            ledger.set_node(node)
        planner = Planner(ledger)
        homes = check(planner, nodes, dict(enumerate(members)), topology, {})
        verdicts[bool(homes)] += 1
        if homes and len(members) > 1:
            fixed = {rank: homes[rank] for rank in rng.sample(sorted(homes), rng.randint(1, len(members) - 1))}
            lost = {rank: rng.choice(members) for rank in homes if rank not in fixed}
            check(planner, nodes, lost, topology, fixed)
    assert min(verdicts[True], verdicts[False]) > 40
