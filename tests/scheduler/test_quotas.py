import pytest

from moorage.dialects.hami.config import read_device_config
from moorage.kube.resources import GANGS, PODS, QUOTAS
from tests.support.gangs import gang, group, in_state, nodes_of, remove, status, tenant
from tests.support.manifests import container, exited, grant, node, pod
from tests.support.tables import cases
from tests.support.world import simulated

MEMORY, CORES = "limits.nvidia.com/gpumem", "limits.nvidia.com/gpucores"


def quota(world, name, hard, **spec):
    world.api.put(QUOTAS, {"metadata": {"name": name}, "spec": {"hard": {k: str(v) for k, v in hard.items()}} | spec})


async def settled(world):
    await world.pass_time(5)
    return sorted(world.placements())


@simulated
async def test_the_tightest_of_several_quotas_binds_and_the_others_outlive_it(world):
    quota(world, "tight", {MEMORY: 2000})
    quota(world, "loose", {MEMORY: "3k", "pods": 100})
    elsewhere = pod("elsewhere", 1, 1000)
    elsewhere["metadata"]["namespace"] = "other"
    world.add(node("n"), *(pod(f"p{n}", 1, 1000) for n in range(5)), elsewhere)
    await world.start()
    assert await settled(world) == ["elsewhere", "p0", "p1"]
    assert await world.waiting("p4") == (
        "QuotaExceeded",
        f"exceeding resource quota tight, whose {MEMORY} allows 2,000 MiB.",
    )
    world.api.remove(QUOTAS, "tight")
    assert await settled(world) == ["elsewhere", "p0", "p1", "p2"]
    remove(world, "p0")
    assert await settled(world) == ["elsewhere", "p1", "p2", "p3"]


@simulated
async def test_zero_blocks_only_what_asks_for_some(world):
    quota(world, "q", {CORES: 0})
    world.add(node("n"), pod("cores", 1, 500, cores=5), pod("none", 1, 500))
    await world.start()
    assert await settled(world) == ["none"]


@simulated
async def test_the_limit_is_in_the_configured_unit(world):
    quota(world, "q", {MEMORY: 4})
    world.add(node("n"), pod("first", 1, 3), pod("second", 1, 2))
    await world.start(catalog=read_device_config("nvidia: {memoryFactor: 1024}"))
    assert (await settled(world), world.shares_of("first")["main"][0][1]) == (["first"], 3072)


@simulated
async def test_a_percentage_counts_at_its_size_and_waits_for_a_device_on_which_it_is_allowed(world):
    quota(world, "q", {MEMORY: 10000})
    world.add(node("big", 1, 80000), pod("half", containers=[container("main", 1, percent=50)]))
    await world.start(policy="spread")
    assert (await world.waiting("half"))[0] == "QuotaExceeded"
    world.add(node("small", 1, 16000))
    assert await world.bound("half", within=1) == "small"


@simulated
async def test_one_departure_lets_in_as_many_whole_gpus_as_the_quota_then_allows(world):
    quota(world, "q", {MEMORY: 40000})
    world.add(node("n", 8, 16000), pod("pair", 2))
    await world.start()
    await world.bound("pair")
    world.add(*(pod(f"p{number}", 1) for number in range(3)))
    assert await settled(world) == ["pair"]
    remove(world, "pair")
    await world.pass_time(0.01)
    assert sorted(world.placements()) == ["p0", "p1"]


@simulated
async def test_on_a_full_cluster_no_pod_goes_on_blaming_a_quota_that_was_deleted(world):
    names = [f"p{number}" for number in range(8)]
    world.add(node("n", 1), pod("full", 1))
    await world.start()
    await world.bound("full")
    quota(world, "q", {MEMORY: 0})
    await settled(world)
    world.add(*(pod(name, 1, 1000) for name in names))
    assert {(await world.waiting(name))[0] for name in names} == {"QuotaExceeded"}
    world.api.remove(QUOTAS, "q")
    await world.pass_time(60)
    assert {(await world.waiting(name))[0] for name in names} == {"Unschedulable"}


@simulated
async def test_pods_count_by_their_peak_and_shrink_after_init(world):
    quota(world, "q", {MEMORY: 9000})
    world.add(node("n", 2), pod("first", 1, 2000, initContainers=[container("i", 1, 9000)]), pod("second", 1, 7000))
    await world.start()
    assert await settled(world) == ["first"]
    world.edit(PODS, "first", "status", **exited("i"))
    await world.bound("second", within=1)


@simulated
async def test_an_init_container_and_an_app_on_different_cards_are_not_both_charged(world):
    quota(world, "q", {MEMORY: 10000})
    held = grant(i=[("n-gpu0", 8000, 0)], main=[("n-gpu1", 4000, 0)])
    world.add(node("n", 2), pod("p", 1, 4000, initContainers=[container("i", 1, 8000)], nodeName="n", annotations=held))
    world.add(pod("over", 1, 2001), pod("rest", 1, 2000))
    await world.start()
    assert await settled(world) == ["p", "rest"]


@simulated
async def test_an_app_on_more_cards_than_its_init_container_counts_by_the_larger_total(world):
    quota(world, "q", {MEMORY: 8000})
    world.add(node("n", 2), pod("p", 2, 4000, initContainers=[container("i", 1, 8000)]))
    await world.start()
    assert await settled(world) == ["p"]


@simulated
async def test_a_stream_of_updates_never_lifts_the_limit_or_rewrites_conditions(world):
    quota(world, "q", {MEMORY: 1000})
    world.add(node("n"), *(pod(f"p{n:02}", 1, 1000) for n in range(50)))
    await world.start()
    await settled(world)
    before = len(world.writes())
    for turn in range(20):
        quota(world, "q", {MEMORY: 1000, CORES: turn})
        await world.pass_time(0.1)
    assert (await settled(world), len(world.writes())) == (["p00"], before)


@cases(
    "spec, bound",
    {
        "a priority class": (
            {
                "scopeSelector": {
                    "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["low"]}]
                }
            },
            ["deadline", "plain"],
        ),
        "pods with a deadline": ({"scopes": ["Terminating"]}, ["low", "plain"]),
    },
)
@simulated
async def test_a_scoped_quota_covers_only_its_pods(world, spec, bound):
    quota(world, "q", {MEMORY: 0}, **spec)
    world.add(
        node("n"),
        pod("plain", 1, 1),
        pod("low", 1, 1, priorityClassName="low"),
        pod("deadline", 1, 1, activeDeadlineSeconds=9),
    )
    await world.start()
    assert await settled(world) == bound


@simulated
async def test_a_million_as_the_api_server_writes_it_is_a_plain_limit(world):
    quota(world, "q", {MEMORY: "1M"})
    world.add(node("n", 13, 80000), pod("twelve", 12, 80000), pod("one-more", 1, 80000))
    await world.start()
    assert len(await settled(world)) == 1


@pytest.mark.parametrize("limit", ["8Gi", "8G", "1T", "1P", "1E"])
@simulated
async def test_a_limit_in_bytes_allows_no_devices_and_says_why(world, limit):
    quota(world, "q", {MEMORY: limit})
    world.add(node("n"), pod("gpu", 1, 1), pod("cpu", cpu=1))
    await world.start()
    await world.waiting("gpu", f"spec.hard sets {MEMORY} to {limit}")
    assert await settled(world) == ["cpu"]


@simulated
async def test_a_gang_is_checked_as_a_whole_and_claims_nothing_meanwhile(world):
    quota(world, "q", {MEMORY: 40000})
    world.add(node("n", 3), *gang("g", 3, 1))
    await world.start()
    assert (await world.waiting("g-0", "gang default/g would be exceeding resource quota q"))[0] == "QuotaExceeded"
    world.add(pod("single", 1))
    await world.bound("single", within=1)
    remove(world, "single")
    assert nodes_of(world, "g") == {}
    quota(world, "q", {MEMORY: 48000})
    await in_state(world, "g", "CREATED", within=1)


@simulated
async def test_a_reservation_counts_once_with_or_without_its_pods(world):
    quota(world, "q", {MEMORY: 32000})
    world.add(node("n", 4))
    await world.start()
    world.api.put(GANGS, group("a", {"GPU": 1}, {"GPU": 1}))
    await in_state(world, "a", "CREATED")
    world.api.put(GANGS, group("b", {"GPU": 0.5}))
    world.add(tenant("a", "inside", 1, 4000), pod("outside", 1, 1))
    assert (await settled(world), status(world, "b")["obstacle"]) == (["inside"], "OverQuota")
    quota(world, "q", {MEMORY: 40001})
    assert (await settled(world), status(world, "b")["state"]) == (["inside", "outside"], "CREATED")
