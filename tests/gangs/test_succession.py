import pytest

from moorage.dialects.gangs import jobset
from moorage.kube.resources import GANGS, INSTANCES, NODES, PODS
from moorage.model.instances import Phase
from moorage.scheduler.gangs.owners import resource_of
from tests.support.gangs import RACK, owned, rack, remove, succeed, terminating
from tests.support.instance_gangs import instance, ranked, set_phase
from tests.support.manifests import pod
from tests.support.world import simulated

JOBSET, LWS = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
JOB_SET = {"metadata": {"name": "s"}, "spec": {"replicatedJobs": [{"name": "w", "replicas": 2}]}}


def stateful_set(_run, **fields):
    return [ranked(f"w-{index}", labels={"apps.kubernetes.io/pod-index": str(index)}, **fields) for index in range(2)]


def job_set(run, **fields):
    labels = {JOBSET + "jobset-name": "s", JOBSET + "replicatedjob-name": "w", JOBSET + "restart-attempt": str(run)}
    return [ranked(f"w-{run}-{i}", labels=labels | {JOBSET + "job-index": str(i)}, **fields) for i in range(2)]


def leader_worker_set(_run):
    labels, size = {LWS + "name": "s", LWS + "group-index": "1"}, {LWS + "size": "2"}
    return [ranked(f"w-{i}", labels=labels | {LWS + "worker-index": str(i)}, annotations=size) for i in range(2)]


OWNERS = pytest.mark.parametrize("owner", [stateful_set, job_set, leader_worker_set])


def names(pods):
    return [each["metadata"]["name"] for each in pods]


def places(world, pods):
    return [(world.node_of(name), world.shares_of(name)) for name in names(pods)]


def states(world):
    return [gang.get("status", {}).get("state") for gang in world.api.all(GANGS)]


async def running(world, pods):
    """The pods run in rack a, not on the devices that a fresh plan would take, and urgent work waits for them."""
    world.audit_every_change()
    world.api.put(INSTANCES, instance())
    world.api.put(resource_of(jobset.KIND), JOB_SET)
    world.add(*rack("a", 2, 6), *(pod(f"early-{n}", 2, nodeSelector={"n": str(n)}) for n in range(2)))
    for n in range(2):
        world.edit(NODES, f"a-n{n}", "metadata", labels={RACK: "a", "n": str(n)})
    leader = await world.start()
    await world.until(lambda: len(world.placements()) == 2)
    world.add(*pods)
    await world.until(lambda: states(world) == ["CREATED"] and len(world.placements()) == 4)
    remove(world, "early-0", "early-1")
    world.add(*rack("b", 2, 4), pod("rival", 4, priority=10, preemptionPolicy="Never", nodeSelector={RACK: "a"}))
    await world.waiting("rival")
    return leader


async def recreate(world, pods):
    """The first is bound before the second exists, if its owner needs that."""
    world.add(pods[0])
    await world.pass_time(3)
    assert bool(world.node_of(names(pods)[0])) == (LWS + "name" in pods[0]["metadata"]["labels"])
    world.add(pods[1])
    for name in names(pods):
        await world.bound(name, within=3)


@OWNERS
@simulated
async def test_the_next_pods_get_each_ranks_node_and_devices(world, owner):
    await running(world, owner(0))
    before = places(world, owner(0))
    for run in 0, 1:
        remove(world, *names(owner(run)))
        await world.pass_time(200)
        await recreate(world, owner(run + 1))
        assert places(world, owner(run + 1)) == before
        await world.until(lambda: states(world) == ["CREATED"])
    assert world.node_of("rival") is None


@pytest.mark.parametrize("seen", [True, False], ids=["the old leader saw them go", "no leader saw them go"])
@OWNERS
@simulated
async def test_a_new_leader_keeps_the_room_with_no_pod_to_go_by(world, owner, seen):
    leader = await running(world, owner(0))
    before = places(world, owner(0))
    if not seen:
        await leader.kill()
    remove(world, *names(owner(0)))
    await world.pass_time(5)
    await leader.kill()
    await world.start("b")
    await world.pass_time(30)
    await recreate(world, owner(1))
    assert (places(world, owner(1)), world.node_of("rival")) == (before, None)


@simulated
async def test_a_leader_that_dies_while_passing_the_room_on_loses_nothing(world):
    leader = await running(world, job_set(0))
    before, [old] = places(world, job_set(0)), names(world.api.all(GANGS))
    remove(world, *names(job_set(0)))
    await world.pass_time(5)

    def some_object_has_the_seats():
        assert any(gang.get("status", {}).get("seats") for gang in world.api.all(GANGS))
        if any(gang.get("status", {}).get("seats") for gang in world.api.all(GANGS) if names([gang]) != [old]):
            leader.wire.partition()

    world.api.on_commit.append(some_object_has_the_seats)
    world.add(job_set(1)[0])
    await world.pass_time(3)
    await leader.kill()
    assert len(states(world)) == 2
    await world.start("b")
    world.add(job_set(1)[1])
    await world.until(lambda: states(world) == ["CREATED"])
    assert (places(world, job_set(1)), world.node_of("rival")) == (before, None)


@simulated
async def test_a_new_attempt_waits_for_the_old_one_to_go(world):
    await running(world, job_set(0))
    before = places(world, job_set(0))
    world.add(*job_set(1))
    await world.waiting("w-1-0", "waits for its previous run")
    for name in names(job_set(0)):
        world.edit(PODS, name, "metadata", deletionTimestamp="2026-01-01T00:00:00Z")
    for name in names(job_set(0)):
        await world.pass_time(10)
        assert world.node_of("w-1-0") is None
        remove(world, name)
    await world.until(lambda: states(world) == ["CREATED"] and world.node_of("w-1-1"))
    assert (places(world, job_set(1)), world.node_of("rival")) == (before, None)


@simulated
async def test_replacements_that_come_while_the_old_pods_terminate_get_their_places(world):
    old, new = ([ranked(f"{run}-{index}") for index in range(2)] for run in ("old", "new"))
    await running(world, old)
    before = places(world, old)
    for name in names(old):
        world.edit(PODS, name, "metadata", deletionTimestamp="2026-01-01T00:00:00Z")
    world.add(*new)
    await world.waiting("new-0", "waits for its previous run")
    remove(world, *names(old))
    await world.until(lambda: all(map(world.node_of, names(new))))
    assert places(world, new) == before


@pytest.mark.parametrize(("repair", "seconds"), [("40", 40), ("never", 300)])
@simulated
async def test_the_room_is_kept_for_a_bounded_time(world, repair, seconds):
    await running(world, stateful_set(0, annotations={"moorage.dev/repair-seconds": repair}))
    remove(world, "w-0", "w-1")
    await world.pass_time(seconds - 2)
    assert world.node_of("rival") is None
    await world.bound("rival", within=4)
    await world.until(lambda: not states(world))


ENDINGS = {
    "the Instance is deleted": lambda world: world.api.remove(INSTANCES, "i"),
    "the Instance succeeds": lambda world: set_phase(world, Phase.SUCCEEDED),
    "the Instance fails": lambda world: set_phase(world, Phase.FAILED),
    "the next pods are larger": lambda world: world.add(*job_set(1, gpus=8)),
    "the next pods want another rack": lambda world: world.add(*job_set(1, nodeSelector={RACK: "b"})),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=list(ENDINGS))
@simulated
async def test_the_room_is_released_at_once(world, end):
    await running(world, job_set(0))
    [old] = names(world.api.all(GANGS))
    remove(world, *names(job_set(0)))
    await world.pass_time(5)
    assert world.node_of("rival") is None
    end(world)
    await world.bound("rival", within=1)
    await world.until(lambda: not world.api.get(GANGS, old), within=2)


@simulated
async def test_pods_that_all_succeed_keep_nothing(world):
    await running(world, stateful_set(0))
    succeed(world, "w-0", "w-1")
    await world.bound("rival", within=1)


@simulated
async def test_a_successor_of_another_size_is_not_held_up(world):
    await running(world, stateful_set(0))
    remove(world, "w-0", "w-1")
    await world.pass_time(5)
    world.api.put(INSTANCES, instance(pods=1))
    world.add(stateful_set(1)[0])
    await world.bound("w-0", within=1)
    await world.bound("rival", within=1)


@pytest.mark.parametrize("spare", [True, False], ids=["the rack has a spare node", "it has none"])
@pytest.mark.parametrize("owner", [stateful_set, job_set])
@simulated
async def test_a_rack_that_lost_a_node_is_repaired_or_given_up(world, owner, spare):
    await running(world, owner(0))
    kept, broken = map(world.node_of, names(owner(0)))
    world.edit(NODES, broken, "spec", unschedulable=True)
    remove(world, *names(owner(0)))
    world.add(*owner(1))
    await world.waiting(names(owner(1))[0], "in its rack")
    if spare:
        world.add(rack("a", 3, 4)[2])
    await world.pass_time(3 if spare else 300)
    nodes = list(map(world.node_of, names(owner(1))))
    assert nodes == [kept, "a-n2"] if spare else sorted(nodes) == ["b-n0", "b-n1"]


@pytest.mark.parametrize("owner", [stateful_set, job_set])
@simulated
async def test_an_instance_that_gives_up_its_rack_is_not_drawn_back_to_it(world, owner):
    old, new = (list(map(owned, owner(run, annotations={"moorage.dev/repair-seconds": "30"}))) for run in (0, 1))
    await running(world, old)
    world.edit(NODES, world.node_of(names(old)[1]), "spec", unschedulable=True)
    remove(world, names(old)[1])
    world.add(old[1])
    await world.until(lambda: terminating(world))
    await world.pass_time(2)
    remove(world, *names(old))
    await world.pass_time(2)
    world.add(*new)
    assert {await world.bound(name, within=3) for name in names(new)} == {"b-n0", "b-n1"}
