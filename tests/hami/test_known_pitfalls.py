"""Where HAMi or volcano-xpu goes wrong and no test of a single part shows that Moorage does not."""

import json

from moorage.kube.resources import NODES, PODS
from tests.hami.fleet import B3, HARD, card, chip, job, mig_card, npu, placed, served_node, xpu_node
from tests.hami.stage import CATALOG, DEVICE_POLICY, Stage, ask, n1, quota, tenants
from tests.support.device_plugins import NVIDIA, XPU, XPU_LOCK, annotations_of
from tests.support.extender import ask_filter
from tests.support.manifests import GPU_MEMORY, pod
from tests.support.tables import cases
from tests.support.world import simulated
from tests.support.xpu import vnpu


def annotate(world, resource, name, annotations):
    world.edit(resource, name, "metadata", annotations=annotations_of(world.api.get(resource, name)) | annotations)


@cases("policy, expected", {"spread": ("spread", "BIG"), "binpack": ("binpack", "SMALL")})
@simulated
async def test_among_idle_cards_size_counts(world, policy, expected):
    stage = await Stage.set(world, n1(card("MID"), card("BIG", devmem=80000), card("SMALL", devmem=8000), card("END")))
    assert await stage.submit(ask(4000, annotations={DEVICE_POLICY: policy})) == f"{expected},NVIDIA,4000,0:;"


@simulated
async def test_a_quota_counts_a_mig_instance_at_its_profiles_size(world):
    quota(world, GPU_MEMORY, 9000)
    stage = await Stage.set(world, n1(mig_card("A")))
    assert (await stage.submit(ask(6000))).startswith("ResourceQuotaNotFit")
    assert await stage.submit(ask(4000, name="q")) == "A,NVIDIA,4864,15:;"


@simulated
async def test_filter_checks_the_quotas_of_other_vendors_too(world):
    quota(world, f"{B3.resource}-memory", 20000)
    stage = await Stage.set(world, n1(chip("N-0"), plugin=B3))
    assert (await stage.submit(job("p", npu(20000)), webhook=False)).startswith("ResourceQuotaNotFit")
    assert await stage.submit(job("q", npu(100)), webhook=False) == "N-0,Ascend910B3,16384,0:;"


@simulated
async def test_a_cordon_takes_effect_with_no_change_of_inventory(world):
    stage = await Stage.set(world, n1())
    annotate(world, NODES, "n1", {"hami.io/device-cordon": "A"})
    assert await stage.submit(ask(500)) == "1/1 CardCordoned"
    annotate(world, NODES, "n1", {"hami.io/device-cordon": ""})
    assert await stage.submit(ask(500, name="q")) == "A,NVIDIA,500,0:;"


@simulated
async def test_link_scores_take_effect_with_no_change_of_inventory(world):
    stage = await Stage.set(world, n1(*map(card, "ABC")))
    links = [{"uuid": "B", "score": {"C": 400}}, {"uuid": "C", "score": {"B": 400}}]
    annotate(world, NODES, "n1", {"hami.io/node-nvidia-score": json.dumps(links)})
    pair = ask(500, gpus=2, annotations={DEVICE_POLICY: "topology-aware"})
    assert await stage.submit(pair) == "B,NVIDIA,500,0:C,NVIDIA,500,0:;"


@simulated
async def test_a_known_pods_device_list_is_read_again_when_it_changes(world):
    stage = await Stage.set(world, n1(card("A"), card("B")), *tenants("A", (9000, 10)))
    annotate(world, PODS, "A0", {NVIDIA.record: "B,NVIDIA,9000,10:;"})
    assert await stage.in_use() == (0, 0, 0)
    assert await stage.submit(ask(9000)) == "A,NVIDIA,9000,0:;"


@simulated
async def test_a_pod_that_wants_its_card_alone_keeps_later_pods_out(world):
    stage = await Stage.set(world, n1())
    assert await stage.submit(ask(500, annotations={DEVICE_POLICY: "mutex"})) == "A,NVIDIA,500,0:;"
    assert await stage.submit(ask(500, name="q")) == "1/1 ExclusiveDeviceAllocateConflict"


@cases("order", {"forwards": "abc", "backwards": "cba"})
@simulated
async def test_a_tie_between_nodes_does_not_depend_on_the_callers_order(world, order):
    stage = await Stage.set(world, *(served_node(name, card(name)) for name in "abc"), ask(500))
    assert (await ask_filter(world, stage.leader, "p", *order))["NodeNames"] == ["a"]


@cases("policy", {"binpack": "binpack", "spread": "spread"})
@simulated
async def test_chips_in_one_network_never_count_against_their_node(world, policy):
    def networked(name, *networks):
        chips = (chip(f"{name}-{n}") | {"custominfo": {"NetworkID": id}} for n, id in enumerate(networks))
        return served_node(name, *chips, plugin=B3)

    stage = await Stage.set(world, networked("n1", 0, 1, 1), networked("n2", 0, 1, 2))
    pair = job("p", npu(None, count=2), annotations={"hami.io/node-scheduler-policy": policy})
    assert await stage.submit(pair) == "n1-1,Ascend910B3,65536,0:n1-2,Ascend910B3,65536,0:;"


@simulated
async def test_nodes_get_no_handshake_stamps(world):
    await Stage.set(world, n1(), served_node("npu", chip("N-0"), plugin=B3))
    await world.pass_time(600)
    assert world.writes("/nodes") == []


@simulated
async def test_a_vnpu_pod_is_not_bound_until_its_node_can_be_locked(world):
    world.add(xpu_node("n1", "die-a", "soft"))
    leader = await world.start(catalog=CATALOG)
    for _ in range(3):
        leader.wire.answer(403, method="PATCH", path="/nodes/n1")
    world.add(pod("p", containers=[vnpu(1, 30, 4)]))
    await world.waiting("p", "cannot be locked")
    assert world.node_of("p") is None
    await world.bound("p", within=120)
    assert annotations_of(world.api.get(NODES, "n1"))[XPU_LOCK].endswith(",default,p")


def hard_tenant(template):
    return placed("tenant", "n1", f"0,die-a,NPU,0,0,0,{template}:", vnpu(1, 25), plugin=XPU, annotations=HARD)


@cases(
    "cluster, annotations, expected",
    {
        "an unhealthy chip": ([xpu_node("n1", "die-a", "hard", healthy="false")], {}, "1/1 CardNotHealth"),
        "no slot": ([xpu_node("n1", "die-a", "hard", slots=1), hard_tenant("t5")], {}, "1/1 CardTimeSlicingExhausted"),
        "another die": (
            [xpu_node("n1", "die-a", "hard")],
            {"huawei.com/vnpu-use-npu-dieID": "die-b"},
            "1/1 CardUuidMismatch",
        ),
        "another type": (
            [xpu_node("n1", "die-a", "hard")],
            {"huawei.com/vnpu-use-npu-type": "NPU-ASCEND-310P3"},
            "1/1 CardTypeMismatch",
        ),
        "a tenant of an unknown template": (
            [xpu_node("n1", "die-a", "hard"), hard_tenant("unheard-of")],
            {},
            "1/1 CardNotHealth",
        ),
    },
)
@simulated
async def test_a_hard_vnpu_is_refused(world, cluster, annotations, expected):
    stage = await Stage.set(world, *cluster)
    assert await stage.submit(job("p", vnpu(1, 25), annotations=HARD | annotations)) == expected


@cases("policy, expected", {"binpack": ("binpack", "n1"), "spread": ("spread", "n2")})
@simulated
async def test_hard_vnpus_rank_nodes_by_what_their_templates_take(world, policy, expected):
    lighter = placed("lighter", "n2", "0,die-b,NPU,0,0,0,t5:", vnpu(1, 25), plugin=XPU, annotations=HARD)
    # The losing node comes first, where it would win a tie.
    nodes = [xpu_node("n1", "die-a", "hard"), xpu_node("n2", "die-b", "hard")]
    world.add(*(reversed(nodes) if expected == "n1" else nodes))
    stage = await Stage.set(world, hard_tenant("t10a"), lighter)
    await stage.submit(job("p", vnpu(1, 25), annotations=HARD | {"huawei.com/vnpu-pod-node-scheduler-policy": policy}))
    assert world.node_of("p") == expected


@simulated
async def test_soft_vnpus_can_be_turned_on_with_no_change_of_inventory(world):
    def soft(name):
        return job(name, npu(1000), annotations={"huawei.com/vnpu-mode": "hami-core"})

    stage = await Stage.set(world, n1(chip("N-0"), plugin=B3))
    assert await stage.submit(soft("p")) == "1/1 ModeNotFit"
    annotate(world, NODES, "n1", {"hami-vnpu-core": "true"})
    assert await stage.submit(soft("q")) == "N-0,Ascend910B3,1000,0:;"


@simulated
async def test_a_replica_that_cannot_reach_the_api_server_is_not_ready(world):
    leader = await world.start()
    assert await leader.scheduler.why_not_ready() == ""
    leader.wire.partition()
    assert await leader.scheduler.why_not_ready() != ""
