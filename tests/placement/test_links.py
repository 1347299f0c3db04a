import pytest

from moorage.dialects.pods import read_request
from moorage.kube.resources import PODS
from moorage.model.requests import Policy
from moorage.placement.fit import every_fit
from moorage.placement.preferences import tightest
from tests.support.engines import engine_with, place, why
from tests.support.manifests import as_pod, container, pod
from tests.support.tables import cases
from tests.support.wired import (
    ASCEND_910,
    ascend_910a,
    ascend_a3,
    ascend_box16,
    ascend_node,
    holding,
    indexes_of,
    npu_pod,
    wired_node,
)
from tests.support.world import simulated

TRIANGLE = wired_node(3, links=[[0, 420, 20], [420, 0, 10], [20, 10, 0]])
BRIDGED = wired_node(4, links=[[0, 10, 400, 10], [10, 0, 10, 400], [400, 10, 0, 10], [10, 400, 10, 0]])
TWO_SOCKETS = wired_node(8, numa=lambda index: index // 4)


def all_but(total, *free):
    return holding(*(index for index in range(total) if index not in free))


@pytest.mark.parametrize("policy", Policy)
@cases(
    ("cluster", "waiting", "expected"),
    {
        "two take the best link": ([TRIANGLE], pod("p", 2), [[0, 1]]),
        "one leaves the best link whole": ([TRIANGLE], pod("p", 1), [[2]]),
        "so does a share of one": ([TRIANGLE], pod("p", 1, 100), [[2]]),
        "one takes the device whose partner is gone": ([BRIDGED, holding(1)], pod("p", 1), [[3]]),
        "a set stays on one socket": ([TWO_SOCKETS, holding(0, 1)], pod("p", 3), [[4, 5, 6]]),
        "and on the fuller one": ([TWO_SOCKETS, holding(4, 5)], pod("p", 2), [[6, 7]]),
        "but spans both rather than wait": ([TWO_SOCKETS, all_but(8, 0, 7)], pod("p", 2), [[0, 7]]),
        "a score outweighs a socket": (
            [wired_node(3, numa=lambda index: index // 2, links=[[0, 1, 2], [1, 0, 1], [2, 1, 0]])],
            pod("p", 2),
            [[0, 2]],
        ),
        "910A: four in one ring": ([ascend_910a(), holding(0)], npu_pod("p", 4), [[4, 5, 6, 7]]),
        "910A: eight in both": ([ascend_910a()], npu_pod("p", 8), [list(range(8))]),
        "Box16: the tighter ring": ([ascend_box16(), holding(8, 9, 10)], npu_pod("p", 5), [[11, 12, 13, 14, 15]]),
        "Box16: ten at the same places": (
            [ascend_box16(), holding(0, 2, 12)],
            npu_pod("p", 10),
            [[1, 3, 5, 6, 7, 9, 11, 13, 14, 15]],
        ),
        "A3: two are one pair": ([ascend_a3(), all_but(16, 1, 2, 3)], npu_pod("p", 2), [[2, 3]]),
        "A3: four are two pairs": ([ascend_a3(), all_but(16, 1, 2, 3, 4, 8, 9)], npu_pod("p", 4), [[2, 3, 8, 9]]),
        "A3: one takes a broken pair": ([ascend_a3(), holding(6)], npu_pod("p", 1), [[7]]),
        "A3: an unhealthy die breaks a pair": ([ascend_a3(healthy=lambda index: index != 5)], npu_pod("p", 1), [[4]]),
        "each container gets a set": (
            [ascend_910a(), holding(4)],
            npu_pod("p", 1, 2, 4),
            [[7], [5, 6], [0, 1, 2, 3]],
        ),
        "an init container keeps to a ring too": (
            [ascend_910a(), holding(0)],
            npu_pod("p", 2, initContainers=[container("init", limits={ASCEND_910: 4})]),
            [[4, 5, 6, 7], [4, 5]],
        ),
    },
)
def test_which_devices_are_taken(cluster, waiting, expected, policy):
    assert indexes_of(place(engine_with(*cluster, policy=policy), waiting)) == expected


@pytest.mark.parametrize(("count", "free_in_order"), [(1, [1, 3, 2, 4]), (2, [2, 4, 3])])
def test_a_910a_ring_is_chosen_by_how_many_it_has_free(count, free_in_order):
    for at, better in enumerate(free_in_order):
        for worse in free_in_order[at + 1 :]:
            engine = engine_with(ascend_910a(), all_but(8, *range(worse), *range(4, 4 + better)))
            assert min(indexes_of(place(engine, npu_pod("p", count)))[0]) >= 4, (better, worse)


@cases(
    ("cluster", "count", "saying"),
    {
        "910A: split rings": (
            [ascend_910a(), holding(0, 4)],
            4,
            "has room on enough NPUs, but not on 4 in one ring",
        ),
        "910A: three": ([ascend_910a()], 3, "gives NPUs in sets of 1, 2, 4 or 8, not 3"),
        "910A: three, when also full": ([ascend_910a(), all_but(8)], 3, "gives NPUs in sets of 1, 2, 4 or 8, not 3"),
        "910A: more than it has": ([ascend_910a()], 9, "has 8 of the 9 NPUs needed"),
        "Box16: nine": ([ascend_box16()], 9, "gives NPUs in sets of 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14 or 16, not 9"),
        "Box16: other places": (
            [ascend_box16(), holding(0, 9)],
            14,
            "has room on enough NPUs, but not on 14 at the same places in 2 rings",
        ),
        "A3: odd": ([ascend_a3()], 3, "gives NPUs in sets of 1, 2, 4, 6, 8, 10, 12, 14 or 16, not 3"),
        "A3: halves": ([ascend_a3(), all_but(16, 1, 2)], 2, "has room on enough NPUs, but not on 2 in one module"),
        "A3: a pair and halves": (
            [ascend_a3(), all_but(16, 0, 1, 2, 4)],
            4,
            "has room on enough NPUs, but not on 4 that make 2 whole modules",
        ),
        "no singles": ([ascend_node(2, "910B3", counts=[2])], 1, "gives NPUs in sets of 2, not 1"),
    },
)
def test_what_the_wiring_forbids_waits_and_says_why(cluster, count, saying):
    engine = engine_with(*cluster)
    assert place(engine, npu_pod("p", count)) is None
    assert why(engine, npu_pod("p", count)).reasons[0].example == f"n {saying}"


@pytest.mark.parametrize("policy", [Policy.PRICED, Policy.BINPACK])
def test_shares_pack_tightly_before_links_count(policy):
    cluster = [BRIDGED, holding(0, mib=9000), holding(1, mib=8000)]
    assert indexes_of(place(engine_with(*cluster, policy=policy), pod("p", 2, 4000))) == [[0, 1]]
    assert indexes_of(place(engine_with(BRIDGED, holding(1, mib=8000), policy=policy), pod("p", 2, 4000))) == [[1, 3]]


def test_a_node_that_the_wiring_rules_out_gives_way_to_the_next():
    engine = engine_with(ascend_910a(), holding(0, 1, 4, 5), ascend_910a(name="m"), policy=Policy.BINPACK)
    assert place(engine, npu_pod("p", 4)).node == "m"


@cases(
    ("cluster", "count", "expected"),
    {
        "either ring": ([ascend_910a(), holding(0)], 2, [[4, 5], [1, 2]]),
        "a broken pair or a whole one": ([ascend_a3(), holding(6)], 1, [[7], [0]]),
        "any three pairs are as good as any other": ([ascend_a3(), holding(14, 15)], 6, [list(range(6))]),
    },
)
def test_every_fit_lists_only_sets_that_differ(cluster, count, expected):
    book, request = engine_with(*cluster).ledger.nodes["n"], read_request(as_pod(npu_pod("p", count)))
    assert [indexes_of(booking)[0] for booking in every_fit(book, request, tightest)] == expected


@simulated
async def test_a_pod_waits_for_a_whole_ring_and_gets_it(world):
    world.add(ascend_910a(), npu_pod("a", 2))
    await world.start()
    await world.bound("a")
    world.add(npu_pod("b", 1), npu_pod("c", 1), npu_pod("d", 2))
    await world.bound("d")
    world.api.remove(PODS, "a")
    world.add(npu_pod("ring", 4))
    _, message = await world.waiting("ring")
    assert message.startswith("with free NPUs not wired together: n has room on enough NPUs, but not on 4 in one ring.")
    world.api.remove(PODS, "d")
    await world.bound("ring")
    assert world.shares_of("ring") == {"c0": [(str(index), 16000, 0) for index in range(4, 8)]}
