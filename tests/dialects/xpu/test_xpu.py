import pytest

from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.pods import read_request
from moorage.dialects.vendors import VNPU
from moorage.dialects.xpu.config import with_xpu_templates
from moorage.model.devices import Grant, Role, Share
from moorage.model.errors import InvalidInput
from moorage.model.partitions import Partition
from moorage.model.requests import DeviceKey, Policy
from tests.dialects.foreign import adopted, ask_of, handed, pod_of
from tests.support.manifests import GRANT, container
from tests.support.tables import cases
from tests.support.xpu import HARD_CARD, MODE, NUMBER, POLICY, RECORD, REGISTER, SOFT_CARD, TEMPLATES, node_with, vnpu


def test_soft_requests():
    part, whole = ask_of(vnpu(1, 30, 4)), ask_of(vnpu(2), {POLICY: "elastic"})
    assert (part.kind, part.memory_mib, part.cores, part.sharing) == (VNPU, 4096, 30, "fixed-share")
    assert (whole.wants_whole, whole.cores, whole.sharing, whole.selector.modes) == (True, 100, "elastic", {"soft"})
    assert ask_of(vnpu(1, 0), {POLICY: "best-effort"}).cores == 0


def test_hard_requests_keep_their_die_and_type_and_ignore_memory():
    annotations = {MODE: "hard", "huawei.com/vnpu-hard-aicpu-level": "high", "huawei.com/vnpu-use-npu-dieID": "die-a"}
    main = vnpu(1, 30, 999, limits={"huawei.com/vnpu-type.NPU-ASCEND-910B4": 1})
    request = read_request(pod_of(main, annotations=annotations))
    (ask,) = request.asks
    assert (ask.partitioned, ask.generous, ask.memory_mib, ask.cores) == (True, True, 1, 30)
    assert (ask.selector.ids, ask.selector.models) == ({"die-a"}, {"NPU-ASCEND-910B4"})
    assert dict(request.resources) == {NUMBER: 1, "pods": 1}


def test_a_plain_container_takes_nothing_from_its_neighbours_request():
    policies = {f"huawei.com/vnpu-pod-{level}-scheduler-policy": "spread" for level in ("node", "device")}
    request = read_request(pod_of(container("plain"), vnpu(), annotations=policies))
    assert [(ask.container, ask.count) for ask in request.asks] == [("main", 1)]
    assert (request.policy, request.device_policy.keys) == (Policy.SPREAD, (DeviceKey.SPREAD,))


@cases(
    ("main", "annotations", "saying"),
    {
        "number 0": (vnpu(0), {}, "asks for no NPU"),
        "memory 0": (vnpu(memory=0), {}, "memory.1Gi to 0"),
        "memory in bytes": (vnpu(memory="4Gi"), {}, "write 4"),
        "cores over 100": (vnpu(cores=101), {}, "percentage of each NPU"),
        "parts of several": (vnpu(2, 50), {}, "only with all their cores"),
        "no cores": (vnpu(cores=0), {}, "best-effort"),
        "an unknown policy": (vnpu(), {POLICY: "fair"}, "is 'fair'"),
        "HAMi's mode": (vnpu(), {MODE: "hami-core"}, "Use one of soft, hard"),
        "privileged": (vnpu(securityContext={"privileged": True}), {}, "is privileged"),
        "two types": (vnpu(limits={"huawei.com/vnpu-type.A": 1}), {"huawei.com/vnpu-use-npu-type": "B"}, "A and B"),
    },
)
def test_invalid_requests(main, annotations, saying):
    with pytest.raises(InvalidInput, match=f"container 'main' .*{saying}"):
        ask_of(main, annotations)


def test_an_init_container_cannot_ask():
    with pytest.raises(InvalidInput, match="'init' is an init container"):
        read_request(pod_of(container(), inits=[vnpu(name="init")]))


def test_the_register_gives_health_and_mode():
    first, second = node_with("1,die-b,20,32768,NPU-ASCEND-910B4,false,1,soft,20:" + SOFT_CARD).devices
    assert (first.id, first.slots, first.memory_mib, first.mode, first.numbered) == ("die-a", 20, 32768, "soft", True)
    assert (first.healthy, second.healthy, second.numa) == (True, False, 1)


@pytest.mark.parametrize(
    "text", ["junk", SOFT_CARD * 2, "1" + SOFT_CARD[1:], SOFT_CARD.replace("soft", "firm"), SOFT_CARD + "1,die-b,20:"]
)
def test_one_bad_entry_voids_the_register(text):
    read = node_with(text)
    assert read.devices == ()
    assert read.device_fault.startswith(f"annotation {REGISTER} ")


def test_hard_templates_go_by_ai_cores_then_cpus_and_end_with_the_whole_chip():
    cuts = node_with(HARD_CARD, with_xpu_templates(DEFAULT_CATALOG, TEMPLATES)).devices[0].partitioning
    assert [(p.name, p.cores, p.units) for p in cuts.profiles] == [
        ("t5", 25, (5, 1)),
        ("t10a", 50, (10, 2)),
        ("t10b", 50, (10, 3)),
        ("full", 100, (20, 7)),
    ]
    assert [p.name for p in node_with(HARD_CARD.replace("910B4", "9")).devices[0].partitioning.profiles] == ["full"]


@pytest.mark.parametrize(
    ("old", "new", "saying"),
    [("aiCore: 5", "aiCore: 21", r"templates\[1\].aiCore"), ("t10b", "t5", "'t5' is given 2"), ("vnpus", "x", "vnpus")],
)
def test_bad_templates_name_their_key(old, new, saying):
    with pytest.raises(InvalidInput, match=saying):
        with_xpu_templates(DEFAULT_CATALOG, TEMPLATES.replace(old, new))


@cases(
    ("card", "share", "entry"),
    {
        "soft": (SOFT_CARD, Share("die-a", 4096, 30, sharing="fixed-share", number=1), "0,die-a,NPU,4096,30,1,:"),
        "hard": (
            HARD_CARD,
            Share("die-a", 1, 50, partition=Partition("vir10_3c_16g"), number=0),
            "0,die-a,NPU,0,0,0,vir10_3c_16g:",
        ),
        "whole": (HARD_CARD, Share("die-a", 1, 100, partition=Partition("full"), number=0), "0,die-a,NPU,0,0,0,full:"),
    },
)
def test_the_round_trip_lists_only_containers_that_ask(card, share, entry):
    containers = (vnpu(name="a"), container("plain"), vnpu(name="b"))
    grants = tuple(Grant(name, Role.APP, (share,), "volcano-xpu") for name in "ab")
    result = handed(pod_of(*containers), node_with(card), *grants)
    foreign = {
        RECORD: f"{entry};{entry}",
        "huawei.com/vnpu-devices-to-allocate": f"{entry};{entry}",
        "huawei.com/vnpu-node": "n1",
        "huawei.com/bind-time": "1772600767250000000",
        "huawei.com/bind-phase": "allocating",
    }
    own = {GRANT: result.annotations[GRANT]}
    assert (result.annotations, result.labels, result.locks) == (foreign | own, {}, ("vnpu/mutex.lock",))
    for annotations in (foreign, own, foreign | own):
        assert adopted(annotations, *containers).grants == grants


@pytest.mark.parametrize("text", ["0,die-a,NPU:", "0,die-a,NPU,0,0,0,:", "0,die-a,NPU,1,1,x,:", ";"])
def test_a_bad_record_is_never_free(text):
    booking = adopted({RECORD: text}, vnpu())
    assert (booking.grants, booking.unnamed) == ((), ((VNPU, 1),))
    assert RECORD in booking.doubt
