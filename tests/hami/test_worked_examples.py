"""What HAMi and volcano-xpu answer, to the letter: admission, /filter, /bind and the plugin, with HAMi's policies."""

import json
from datetime import timedelta

import pytest

from moorage.dialects.hami.config import read_device_config
from moorage.kube.resources import NODES, PODS
from tests.hami.fleet import B3, HAMI, HARD, card, chip, job, mig_card, npu, placed, served_node, xpu_node
from tests.hami.stage import DEVICE_POLICY, Stage, ask, n1, quota, tenants
from tests.support.admission import limits_of
from tests.support.device_plugins import ASCEND, MIG, NVIDIA, XPU, annotations_of
from tests.support.extender import ask_bind, ask_filter, events
from tests.support.gangs import member
from tests.support.hami import holder_of, set_lock
from tests.support.manifests import GPU, GPU_CORES, GPU_MEMORY, container, exited, sidecar
from tests.support.tables import cases
from tests.support.world import simulated
from tests.support.xpu import vnpu

P310, C910 = ASCEND["Ascend310P"], ASCEND["Ascend910C"]
UNEVEN = [n1(card("A"), card("B")), *tenants("A", (2000, 15), (2000, 15)), *tenants("B", (8000, 10))]
ONE_FULL = [n1(card("A"), card("B")), *tenants("B", (16000, 0))]
MODELS = {"nvidia.com/use-gputype": "z1, q9", "nvidia.com/nouse-gputype": "Z10"}
ONE_NUMA = {"nvidia.com/numa-bind": "true"}
LINKS = {"A": {"B": 420, "C": 20}, "B": {"A": 420, "C": 10}, "C": {"A": 20, "B": 10}}
LINKED = n1(
    *map(card, "ABC"),
    annotations={"hami.io/node-nvidia-score": json.dumps([{"uuid": id, "score": to} for id, to in LINKS.items()])},
)
BY_LINKS = {DEVICE_POLICY: "topology-aware"}
HARD_CHIP = [xpu_node("n1", "die-a", "hard")]


@cases(
    "cluster, manifest, expected",
    {
        "a percentage rounds down": ([n1(card("A", devmem=15001))], ask(percent=33), "A,NVIDIA,4950,0:;"),
        "memory beats a percentage": ([n1(card("A", devmem=15001))], ask(2000, percent=50), "A,NVIDIA,2000,0:;"),
        "exactly the free memory": ([n1(), *tenants("A", (13000, 0))], ask(3000, 0), "A,NVIDIA,3000,0:;"),
        "one MiB too many": ([n1(), *tenants("A", (13000, 0))], ask(3001, 0), "1/1 CardInsufficientMemory"),
        "all cores beside a tenant with none": (
            [n1(), *tenants("A", (1000, 0))],
            ask(1000, 100),
            "1/1 ExclusiveDeviceAllocateConflict",
        ),
        "all cores beside a tenant with some": (
            [n1(), *tenants("A", (1000, 10))],
            ask(1000, 100),
            "1/1 CardInsufficientCore",
        ),
        # HAMi lets this pod in.
        "all cores mean the card alone even where cores are scaled": (
            [n1(card("A", devcore=200)), *tenants("A", (1000, 0))],
            ask(1000, 100),
            "1/1 ExclusiveDeviceAllocateConflict",
        ),
        "no cores on a card that has none left": (
            [n1(), *tenants("A", (1000, 60), (1000, 40))],
            ask(1000, 0),
            "1/1 CardComputeUnitsExhausted",
        ),
        "cores are capped": ([n1()], ask(1000, 150), "A,NVIDIA,1000,100:;"),
        "no slot left": ([n1(), *tenants("A", *[(100, 0)] * 10)], ask(100, 0), "1/1 CardTimeSlicingExhausted"),
        "only one of two cards has room": (
            ONE_FULL,
            ask(500, 0, gpus=2),
            "1/2 AllocatedCardsInsufficientRequest, 1/2 CardInsufficientMemory",
        ),
        "more cards than the node has": (ONE_FULL, ask(500, 0, gpus=3), "NodeInsufficientDevice"),
        "spread takes the lower score": (UNEVEN, ask(500), "B,NVIDIA,500,0:;"),
        "binpack takes the higher score": (
            UNEVEN,
            ask(500, annotations={DEVICE_POLICY: "binpack"}),
            "A,NVIDIA,500,0:;",
        ),
        "weights change the scores": (
            UNEVEN,
            ask(500, annotations={"hami.io/device-scoring-weights": "slot=1,core=1,memory=3"}),
            "A,NVIDIA,500,0:;",
        ),
        "model lists pass one card": (
            [n1(card("A"), card("B", type="NVIDIA Z10")), *tenants("A", (1000, 0))],
            ask(500, annotations=MODELS),
            "A,NVIDIA,500,0:;",
        ),
        "model lists refuse the other": (
            [n1(card("A"), card("B", type="NVIDIA Z10"))],
            ask(500, gpus=2, annotations=MODELS),
            "1/2 AllocatedCardsInsufficientRequest, 1/2 CardTypeMismatch",
        ),
        "two cards in one NUMA node": (
            [n1(card("A"), card("B", numa=1), card("C", numa=1))],
            ask(500, gpus=2, annotations=ONE_NUMA),
            "B,NVIDIA,500,0:C,NVIDIA,500,0:;",
        ),
        "no NUMA node has two healthy cards": (
            [n1(card("A"), card("B", numa=1), card("C", numa=1, health=False))],
            ask(500, gpus=2, annotations=ONE_NUMA),
            "1/3 AllocatedCardsInsufficientRequest, 1/3 CardNotHealth, 1/3 NumaNotFit",
        ),
        "the best linked pair": ([LINKED], ask(500, gpus=2, annotations=BY_LINKS), "A,NVIDIA,500,0:B,NVIDIA,500,0:;"),
        "the worst linked single card": ([LINKED], ask(500, annotations=BY_LINKS), "C,NVIDIA,500,0:;"),
        "containers without cards get empty segments": (
            [n1()],
            job("p", container("main", 1, 500, cores=5), container("logs"), inits=[container("setup")]),
            ";A,NVIDIA,500,5:;;",
        ),
        "one die of a super pod becomes a whole module": (
            [
                n1(*(chip(id, C910) for id in "0123"), plugin=C910),
                placed("tenant", "n1", "0,Ascend910C,65536,0:;", npu(None, C910), plugin=C910),
            ],
            job("p", npu(None, C910)),
            "2,Ascend910C,65536,0:3,Ascend910C,65536,0:;",
        ),
        "a soft vNPU takes the lowest free number": (
            [
                xpu_node("n1", "die-a", "soft"),
                *(placed(f"t{n}", "n1", f"0,die-a,NPU,1024,10,{n},:", vnpu(1, 10, 1), plugin=XPU) for n in (0, 2)),
            ],
            job("p", vnpu(1, 30, 4)),
            "0,die-a,NPU,4096,30,1,:",
        ),
        "a hard vNPU takes the fewest AI CPUs": (
            HARD_CHIP,
            job("p", vnpu(1, 30), annotations=HARD),
            "0,die-a,NPU,0,0,0,t10a:",
        ),
        "or the most": (
            HARD_CHIP,
            job("p", vnpu(1, 30), annotations=HARD | {"huawei.com/vnpu-hard-aicpu-level": "high"}),
            "0,die-a,NPU,0,0,0,t10b:",
        ),
        "above every hard template": (HARD_CHIP, job("p", vnpu(1, 60), annotations=HARD), "0,die-a,NPU,0,0,0,full:"),
    },
)
@simulated
async def test_the_answer_to_one_pod(world, cluster, manifest, expected):
    assert await (await Stage.set(world, *cluster)).submit(manifest) == expected


@cases(
    "manifest, webhook, limits, expected",
    {
        "a count gets all cores": (ask(), True, {GPU: 1, GPU_CORES: 100}, "A,NVIDIA,16000,100:;"),
        "but not without the webhook": (ask(), False, {GPU: 1}, "A,NVIDIA,16000,0:;"),
        "memory gets a count": (ask(3000, gpus=None), True, {GPU: 1, GPU_MEMORY: 3000}, "A,NVIDIA,3000,0:;"),
    },
)
@simulated
async def test_the_webhooks_defaults(world, manifest, webhook, limits, expected):
    assert await (await Stage.set(world, n1())).submit(manifest, webhook=webhook) == expected
    stored = world.api.get(PODS, "p")
    assert (limits_of(stored), stored["spec"]["schedulerName"]) == (limits, HAMI)


@simulated
async def test_the_memory_factor_scales_requests_and_quotas_alike(world):
    quota(world, GPU_MEMORY, 4)
    stage = await Stage.set(world, n1(), catalog=read_device_config("nvidia: {memoryFactor: 1024}"))
    assert await stage.submit(ask(3)) == "A,NVIDIA,3072,0:;"
    assert (await stage.submit(ask(2, name="q"))).startswith("denied: exceeding resource quota")
    assert (await stage.submit(ask(2, name="q"), webhook=False)).startswith("ResourceQuotaNotFit")


@simulated
async def test_a_quota_of_no_cores_admits_only_pods_that_ask_for_none(world):
    quota(world, GPU_CORES, 0)
    stage = await Stage.set(world, n1())
    assert (await stage.submit(ask(500, 5))).startswith("denied: exceeding resource quota")
    assert await stage.submit(ask(500, 0)) == "A,NVIDIA,500,0:;"


@simulated
async def test_binpack_takes_the_busier_node_and_spread_the_idle_one(world):
    stage = await Stage.set(world, *UNEVEN, served_node("n2", card("C")))
    await stage.submit(ask(500, 0))
    event = ("Normal", "FilteringSucceed", "find fit node(n1), 0 nodes not fit, 2 nodes fit(n2:0.00,n1:7.25)")
    await world.until(lambda: event in events(world))
    await stage.submit(ask(500, 0, name="q", annotations={"hami.io/node-scheduler-policy": "spread"}))
    assert (world.node_of("p"), world.node_of("q")) == ("n1", "n2")


@cases(
    "inits, apps, peak, steady",
    {
        "an init container and two apps": (
            [container("init", 1, 9000, cores=50)],
            [container("a", 1, 2000, cores=10), container("b", 1, 3000, cores=20)],
            (9000, 50, 2),
            (5000, 30, 2),
        ),
        "a sidecar after it": (
            [container("init", 1, 8000), sidecar("side", 1, 1000)],
            [container("a", 1, 3000)],
            (8000, 0, 2),
            (4000, 0, 2),
        ),
        "a sidecar before it": (
            [sidecar("side", 1, 1000), container("init", 1, 8000)],
            [container("a", 1, 3000)],
            (9000, 0, 2),
            (4000, 0, 2),
        ),
    },
)
@simulated
async def test_a_booking_shrinks_when_the_init_container_ends(world, inits, apps, peak, steady):
    stage = await Stage.set(world, n1())
    await stage.submit(job("p", *apps, inits=inits))
    assert await stage.in_use() == peak
    world.edit(PODS, "p", "status", **exited("init"))
    assert await stage.in_use() == steady


@simulated
async def test_the_node_stays_locked_until_the_work_list_is_used_up(world):
    stage = await Stage.set(world, n1(card("A"), card("B")))
    await stage.submit(job("p", container("a", 1, 500, cores=5), container("b", 1, 700)), plugin=False)
    seen = []
    for _ in range(3):
        seen.append((stage.written()[NVIDIA.work_list], stage.written()[NVIDIA.phase], holder_of(world, "n1")))
        if holder_of(world, "n1"):
            stage.kubelets.allocate(NVIDIA, "n1", 1)
            await world.pass_time(5)
    assert seen == [
        ("A,NVIDIA,500,5:;B,NVIDIA,700,0:;", "allocating", "p"),
        (";B,NVIDIA,700,0:;;", "allocating", "p"),
        (";;;;", "success", ""),
    ]


@cases(
    "age, exists, binder, error, holder",
    {
        "a live holder": (280, True, "q", "node n1 is locked for its device plugin by pod default/p", "p"),
        "a holder that is gone": (280, False, "q", "", "q"),
        "a lock past five minutes": (301, True, "q", "", "q"),
        # HAMi refuses this bind at once. Here it waits, and outlasts the lock.
        "a lock with a second to go": (299, True, "q", "", "q"),
        "the holder itself": (280, False, "p", "", "p"),
    },
)
@simulated
async def test_binding_to_a_locked_node(world, age, exists, binder, error, holder):
    holders = [job("p", container(), nodeName="n1")] if exists else []
    stage = await Stage.set(world, n1(), *holders, ask(500, name=binder))
    set_lock(world, "n1", f"{world.clock.now() - timedelta(seconds=age):%Y-%m-%dT%H:%M:%SZ},default,p")
    await ask_filter(world, stage.leader, binder, "n1")
    assert (await ask_bind(world, stage.leader, binder, "n1"), holder_of(world, "n1")) == (error, holder)


@simulated
async def test_an_unanswered_handshake_is_healthy_until_nothing_is_allocatable(world):
    stamp = {"hami.io/node-handshake": f"Requesting_{world.clock.now() - timedelta(hours=1):%Y-%m-%d %H:%M:%S}"}
    stage = await Stage.set(world, n1(annotations=stamp))
    assert await stage.submit(ask(500)) == "A,NVIDIA,500,0:;"
    world.edit(NODES, "n1", "status", allocatable=world.api.get(NODES, "n1")["status"]["allocatable"] | {GPU: "0"})
    assert await stage.submit(ask(500, name="q")) == "node unregistered"
    # HAMi would delete the stamp. Moorage never writes one, on any node.
    assert annotations_of(world.api.get(NODES, "n1")).items() >= stamp.items()


@simulated
async def test_a_terminating_pod_keeps_its_card_until_it_has_ended(world):
    stage = await Stage.set(world, n1())
    await stage.submit(ask(9000, 10))
    world.edit(PODS, "p", "metadata", deletionTimestamp="2030-01-01T00:00:00Z")
    assert await stage.in_use() == (9000, 10, 1)
    world.edit(PODS, "p", "status", phase="Failed")
    assert await stage.in_use() == (0, 0, 0)


@simulated
async def test_mig_instances_take_the_smallest_profile_in_its_preferred_place(world):
    stage, got = await Stage.set(world, n1(mig_card("A"))), []
    for name, mib in (("p", 4000), ("q", 6000)):
        record = await stage.submit(ask(mib, name=name))
        (instance,) = json.loads(stage.written(name)[MIG])
        got.append((instance["profile"], instance["placement"]["start"], record))
    assert got == [("1g.5gb", 6, "A,NVIDIA,4864,15:;"), ("2g.10gb", 0, "A,NVIDIA,9984,29:;")]


@pytest.mark.parametrize("webhook", [True, False])
@cases(
    "plugin, allocatable, mib, expected",
    {
        "a template": (B3, 65536, 20000, '[{"UUID":"N-0","temp":"vir10_3c_32g","memory":32768}]'),
        "the whole chip": (P310, 21527, 13000, '[{"UUID":"N-0","memory":21527}]'),
    },
)
@simulated
async def test_ascend_memory_is_rounded_up(world, plugin, allocatable, mib, expected, webhook):
    stage = await Stage.set(world, n1(chip("N-0", plugin, allocatable), plugin=plugin))
    await stage.submit(job("p", npu(mib, plugin)), webhook=webhook)
    assert stage.written()[plugin.resource] == expected


@cases(
    "main, culprit",
    {
        "more memory than the chip has": (npu(25000, P310), f"{P310.resource}-memory"),
        "three dies of a super pod": (npu(None, C910, 3), C910.resource),
    },
)
@simulated
async def test_an_impossible_ascend_request_is_denied(world, main, culprit):
    answer = await (await Stage.set(world, n1())).submit(job("p", main))
    assert (answer.startswith("denied: "), culprit in answer) == (True, True)


@cases(
    "live, terminating, placements",
    {"too few pods": (2, 0, 0), "enough, and one terminating": (3, 1, 0), "enough": (3, 0, 3)},
)
@simulated
async def test_a_job_of_vnpus_is_considered_only_when_ready(world, live, terminating, placements):
    pods = [member("g", f"g-{n}", 3, containers=[vnpu(1, 20, 1)]) for n in range(live + terminating)]
    for manifest in pods[live:]:
        manifest["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
        manifest["metadata"]["annotations"][XPU.record] = "0,die-a,NPU,1024,20,0,:"
        manifest["spec"]["nodeName"], manifest["status"]["phase"] = "n1", "Running"
    stage = await Stage.set(world, xpu_node("n1", "die-a", "soft"), *pods)
    for _ in range(10):
        await world.pass_time(1)
        stage.kubelets.admit_new_pods()
    assert (len(stage.kubelets.given), stage.kubelets.refusals) == (placements, {})
