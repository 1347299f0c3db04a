"""Seeded storms of changes and faults. Nothing is ever over-committed, and afterwards all that fits is placed."""

import random

import pytest

from moorage.kube.resources import NODES, PODS
from tests.support.engines import engine_with, why
from tests.support.manifests import condition_of, exited
from tests.support.random_objects import random_node, random_pod
from tests.support.world import simulated


def change_cluster(world, rng, seed):
    pods = {manifest["metadata"]["name"]: manifest for manifest in world.api.all(PODS)}
    pod, node, action = f"p{rng.randrange(25)}", f"n{rng.randrange(3)}", rng.random()
    if action < 0.1 and world.api.get(NODES, node):
        world.api.remove(NODES, node)
    elif action < 0.25:
        world.add(random_node(random.Random(f"{seed}{node}"), node))  # Its hardware is the same each time.
    elif pod not in pods:
        world.add(random_pod(rng, pod, priority=rng.randrange(3)))
    elif action < 0.6 or not pods[pod]["spec"].get("nodeName"):
        world.api.remove(PODS, pod)
    elif action < 0.7:
        world.edit(PODS, pod, "status", phase="Succeeded")
    else:
        inits = [init["name"] for init in pods[pod]["spec"]["initContainers"] if "restartPolicy" not in init]
        world.edit(PODS, pod, "status", **exited(*inits))


def inject_fault(world, rng, wire):
    rng.choice(
        [
            lambda: wire.hold(rng.choice([PODS, NODES])),
            wire.release,
            wire.heal,
            wire.heal,
            wire.break_watches,
            world.api.expire_history,
            lambda: wire.lose_answer(path="/binding", times=2),
            lambda: wire.lose_request(path="/binding", times=2),
            # A bind that is later than the lease outlasts its leader, which no scheduler can fence.
            lambda: wire.apply_late(rng.uniform(0, 4), path="/binding"),
            lambda: wire.answer(rng.choice([403, 409, 429, 500]), path="/binding", times=2),
            lambda: setattr(wire, "latency", rng.choice([0, 0.05, 0.5])),
        ]
    )()


@pytest.mark.parametrize("seed", range(20))
@simulated
async def test_no_order_of_events_overcommits(world, seed):
    rng = random.Random(seed)
    world.audit_every_change()
    replicas = [await world.start("r0"), world.standby("r1")]
    for step in range(300):
        change_cluster(world, rng, seed)
        if rng.random() < 0.3:
            inject_fault(world, rng, rng.choice(replicas).wire)
        if rng.random() < 0.01:
            await replicas.pop(rng.randrange(2)).kill()
            replicas.append(world.standby(f"r{step + 2}"))
        await world.pass_time(rng.choice([0, 0, 0.1, 2]))

    for replica in replicas:
        replica.wire.heal()
    await world.pass_time(200)
    assert len(world.writes("/binding")) > 5
    engine = engine_with(*world.api.all(NODES), *world.api.all(PODS))
    for manifest in world.api.all(PODS):
        if not manifest["spec"].get("nodeName"):
            assert (why(engine, manifest).fitting, condition_of(manifest)["reason"]) == (0, "Unschedulable")
