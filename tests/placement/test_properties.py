"""Seeded searches for a disagreement between the engine and plainer ways to the same answer."""

import itertools
import json
import random

import numpy as np
import pytest

from moorage.dialects.native import GRANT, write_grant
from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_request
from moorage.model.requests import Policy
from moorage.placement import kernel
from moorage.placement.engine import Engine
from moorage.placement.scores import Scores
from tests.support.audit import overcommitments
from tests.support.manifests import GPU, GPU_CORES, GPU_MEMORY, INVENTORY, as_node, as_pod, grant
from tests.support.random_objects import random_node, random_pod


def fits_by_trying_everything(node, bound, pod):
    devices = json.loads(node["metadata"]["annotations"].get(INVENTORY, '{"devices": []}'))["devices"]
    holders = [c for c in pod["spec"]["initContainers"] + pod["spec"]["containers"] if GPU in c["resources"]["limits"]]

    def options(limits):
        for chosen in itertools.combinations(devices, int(limits[GPU])):
            yield [(d["id"], int(limits.get(GPU_MEMORY, d["memoryMiB"])), int(limits[GPU_CORES])) for d in chosen]

    for choice in itertools.product(*(options(holder["resources"]["limits"]) for holder in holders)):
        annotations = grant(**{holder["name"]: shares for holder, shares in zip(holders, choice, strict=True)})
        trial = {"metadata": {"annotations": annotations}, "spec": pod["spec"] | {"nodeName": node["metadata"]["name"]}}
        if not overcommitments([node], [*bound, trial]):
            return True
    return False


@pytest.mark.parametrize("seed", range(24))
def test_a_pod_is_placed_exactly_when_it_fits_and_cached_costs_stay_true(seed):
    rng, policy = random.Random(seed), list(Policy)[seed % 3]
    engine, nodes, bound = Engine(policy), {}, {}
    mix = [random_pod(rng, "p") for _ in range(8)]
    for step in range(120):
        action, name = rng.random(), f"n{rng.randrange(4)}"
        if action < 0.15:
            # A node comes back as it was, so its bookings still fit it.
            nodes[name] = random_node(random.Random(f"{seed}{name}"), name)
            engine.set_node(read_node(as_node(nodes[name])))
        elif action < 0.2:
            nodes.pop(name, None)
            engine.remove_node(name)
        elif action < 0.4 and bound:
            key = rng.choice(sorted(bound))
            del bound[key]
            engine.release(key)
        else:
            pod = rng.choice(mix)
            request = read_request(as_pod(pod))
            engine.observe(request)
            booking = engine.choose(request)
            assert bool(booking) == any(fits_by_trying_everything(n, bound.values(), pod) for n in nodes.values())
            cached = engine.score(request).costs
            fresh = Scores(engine.ledger, policy).current(request, engine.prices()).costs
            assert np.array_equal(cached[cached != kernel.NO_FIT], fresh[cached != kernel.NO_FIT])
            if booking:
                engine.book(str(step), booking)
                metadata = {"annotations": {GRANT: write_grant(booking.grants)} if booking.grants else {}}
                bound[str(step)] = {"metadata": metadata, "spec": pod["spec"] | {"nodeName": booking.node}}
                assert overcommitments(nodes.values(), bound.values()) == {}


def test_costs_survive_more_changes_than_the_log_holds():
    rng, engine = random.Random(1), Engine(Policy.BINPACK)
    request = read_request(as_pod(random_pod(rng, "p") | {"spec": {"containers": []}}))
    first, second = (read_node(as_node(random_node(rng, name))) for name in "ab")
    engine.set_node(first)
    engine.set_node(second)
    booking = engine.choose(request)
    engine.remove_node(booking.node)
    other = engine.choose(
        read_request(as_pod(random_pod(rng, "q") | {"spec": {"containers": [], "overhead": {"cpu": 1}}}))
    )
    for _ in range(kernel.LOG_SIZE):
        engine.book("other", other)
    assert engine.choose(request).node == other.node != booking.node
