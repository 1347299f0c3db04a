import pytest

from moorage.dialects.gangs import jobset
from moorage.kube.resources import GANGS, INSTANCES
from moorage.scheduler.gangs.owners import resource_of
from tests.support.gangs import RACK, group, rack, remove
from tests.support.instance_gangs import instance, ranked
from tests.support.manifests import pod
from tests.support.world import simulated

JOBSET, LWS = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"


def sized(size):
    return {"labels": {"moorage.dev/gang": "g"}, "annotations": {"moorage.dev/gang-size": str(size)}}


def of_job(name, job):
    manifest = ranked(name, annotations={"batch.kubernetes.io/job-completion-index": name[-1]})
    manifest["metadata"]["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job}]
    return manifest


PODS_OF = {
    "bare pods": [ranked(f"p-{index}") for index in range(3)],
    "a leader Job and a workers Job": [of_job("lead-0", "lead"), of_job("work-0", "work"), of_job("work-1", "work")],
    "a gang label with no size": [ranked(f"p-{index}", labels={"moorage.dev/gang": "g"}) for index in range(3)],
    "a gang smaller than the instance": [ranked(f"p-{index}", **sized(1)) for index in range(3)],
}


@pytest.mark.parametrize("pods", PODS_OF.values(), ids=list(PODS_OF))
@simulated
async def test_an_instance_is_placed_whole_or_not_at_all(world, pods):
    world.audit_every_change()
    world.api.put(INSTANCES, instance(pods=3))
    world.add(*rack("a", 2, 4), *pods[:2])
    await world.start()
    first = pods[0]["metadata"]["name"]
    assert (await world.waiting(first, "has 2 of the 3 pods of the Instance i"))[0] == "WaitingForGang"
    world.add(pods[2])
    assert (await world.waiting(first, "rack"))[0] == "Unschedulable"
    assert world.placements() == {}
    world.add(rack("a", 3, 4)[2])
    await world.until(lambda: len(world.placements()) == 3)


@pytest.mark.parametrize("fields", [{}, sized(2)], ids=["named by the instance", "named by a label"])
@simulated
async def test_pods_hold_nothing_until_their_instance_is_there_and_valid(world, fields):
    world.add(*rack("a", 2, 4), ranked("p-0", **fields), ranked("p-1", **fields))
    await world.start()
    assert (await world.waiting("p-0", "the Instance i does not exist"))[0] == "WaitingForGang"
    world.api.put(INSTANCES, instance(parallel={"data": 3}))
    assert (await world.waiting("p-0", "in the Instance i, spec.pods is 2"))[0] == "InvalidRequest"
    assert world.placements() == {}
    world.api.put(INSTANCES, instance())
    await world.until(lambda: len(world.placements()) == 2)


@simulated
async def test_without_the_resource_only_an_instances_pods_wait(world):
    world.api.missing.add(INSTANCES)
    world.add(*rack("a", 2, 4), ranked("member"), pod("plain", 4))
    await world.start()
    await world.bound("plain")
    await world.waiting("member", "cannot list instances.moorage.dev")


@simulated
async def test_a_bundle_takes_no_pod_of_a_missing_instance(world):
    world.api.put(GANGS, group("g", {"GPU": 4}))
    world.add(*rack("a", 1, 4), ranked("p", labels={"moorage.dev/gang": "g", "moorage.dev/bundle": "0"}))
    await world.start()
    await world.waiting("p", "the Instance i does not exist")
    world.api.put(INSTANCES, instance(pods=1))
    await world.bound("p")


@simulated
async def test_a_second_instance_joins_a_running_gang_only_whole(world):
    for name in "ij":
        world.api.put(INSTANCES, instance(name))
    world.add(*rack("a", 3, 4), ranked("i-0", **sized(2)), ranked("i-1", **sized(2)))
    await world.start()
    await world.bound("i-1")
    world.add(ranked("j-0", "j", **sized(2)), ranked("extra", None, **sized(2)))
    await world.waiting("j-0", "has 1 of the 2 pods of the Instance j")
    remove(world, "extra")
    world.add(ranked("j-1", "j", **sized(2)))
    assert (await world.waiting("j-0", "rack"))[0] == "Unschedulable"
    assert set(world.placements()) == {"i-0", "i-1"}
    world.add(rack("a", 4, 4)[3])
    await world.until(lambda: len(world.placements()) == 4)


def job_set(*, worker_notes=None, **spec):
    def job(name, notes):
        metadata = {"labels": {"moorage.dev/instance": "i"}, "annotations": notes or {}}
        return {"name": name, "template": {"spec": {"template": {"metadata": metadata}}}}

    return {"metadata": {"name": "s"}, "spec": {"replicatedJobs": [job("lead", {}), job("work", worker_notes)]} | spec}


def of_job_set(job):
    return ranked(
        job, labels={JOBSET + "jobset-name": "s", JOBSET + "replicatedjob-name": job, JOBSET + "job-index": "0"}
    )


@simulated
async def test_a_job_set_is_not_split_through_an_instance(world):
    world.api.put(INSTANCES, instance())
    world.api.put(resource_of(jobset.KIND), job_set(worker_notes={"kueue.x-k8s.io/podset-required-topology": RACK}))
    world.add(*rack("a", 2, 4), of_job_set("lead"), of_job_set("work"))
    await world.start()
    await world.until(lambda: len(world.placements()) == 2)


@simulated
async def test_an_instance_that_its_owner_starts_in_stages_holds_nothing(world):
    world.api.put(INSTANCES, instance())
    world.api.put(resource_of(jobset.KIND), job_set(startupPolicy={"startupPolicyOrder": "InOrder"}))
    world.add(*rack("a", 2, 4), of_job_set("lead"))
    await world.start()
    await world.waiting("lead", "has 1 of the 2 pods of the Instance i, which must all be in this gang")


CONTRADICTIONS = {
    "its group has only 1": {
        "labels": {LWS + "name": "s", LWS + "group-index": "0", LWS + "worker-index": "0"},
        "annotations": {LWS + "size": "1"},
    },
    "moorage.dev/gang-size is 3": {"annotations": {"moorage.dev/gang-size": "3"}},
}


@pytest.mark.parametrize(("saying", "fields"), CONTRADICTIONS.items(), ids=list(CONTRADICTIONS))
@simulated
async def test_a_size_that_can_never_be_met_is_refused(world, saying, fields):
    world.api.put(INSTANCES, instance())
    world.add(*rack("a", 3, 4), ranked("p", **fields))
    await world.start()
    assert (await world.waiting("p", saying))[0] == "InvalidRequest"
