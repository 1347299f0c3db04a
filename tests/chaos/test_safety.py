import msgspec
import pytest

from chaos.auditor.objects import Lease
from tests.support.chaos import QUEUED, audited, gang, instance, node, pod

FLEET = (node("a"), node("b"), node("c", rack="r2"))
PACKED, SPREAD = "rack=STRICT_PACK", "rack=PACK,host=STRICT_SPREAD"
LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}

WRONG = {
    "too much memory": ([pod("p", "a0", mib=600), pod("q", "a0", mib=401)], "device a0 is over-committed"),
    "too many cores": ([pod(n, "a0", mib=1, cores=51) for n in "pq"], "device a0 is over-committed"),
    "too many tenants": ([pod(n, "a0", mib=1) for n in "pqrs"], "device a0 is over-committed"),
    "company for a sole tenant": ([pod("p", "a0", mib=1, cores=100), pod("q", "a0", mib=1)], "device a0 is over"),
    "the room of a terminating pod": ([pod("p", "a0", **LEAVING), pod("q", "a0")], "device a0 is over-committed"),
    "too much CPU": ([pod("p", "a0", cpu=5), pod("q", "a1", cpu="3001m")], "node a is over-committed"),
    "too many pods": ([pod(f"p{n}", f"a{n % 2}", mib=1) for n in range(6)], "6 of its 5 pods"),
    "memory over a quota": ([pod(n, f"{n}0", mib=501, namespace="capped") for n in "ab"], "1002 of 1000"),
    "cores over a quota": ([pod("p", "a0", mib=1, cores=51, namespace="capped")], "51 of 50"),
    "a queue over its limit": ([pod(n, f"{n}0", mib=1, cores=60, labels=QUEUED) for n in "ab"], "1.200 of 1 X"),
    "another node's device": ([pod("p", "b0", on="a")], "b0, which its node a does not have"),
    "no grant": ([pod("p", on="a")], "asked for 1 devices, and was granted []"),
    "a garbled grant": ([pod("p", on="a", annotations={"moorage.dev/grant": "{"})], "was granted []"),
    "one device counted twice": ([pod("p", "a0", "a0", mib=1)], "asked for 2 devices"),
    "less memory than asked": ([pod("p", "a0", mib=100, asks={"gpumem": 101})], "less than it asked for"),
    "a part for a whole device": ([pod("p", "a0", mib=999, asks={"gpumem": 0})], "less than it asked for"),
    "fewer cores than asked": ([pod("p", "a0", asks={"gpucores": 1})], "less than it asked for"),
    "a grant that changes": ([pod("p", "a0"), pod("p", "a1")], "pod p changed from a"),
    "a binding that is lost": ([pod("p", "a0"), pod("p")], "to no node"),
    "a gang in two racks": ([pod("p", "a0", gang=PACKED), pod("q", "c0", gang=PACKED)], "breaks rack=STRICT_PACK"),
    "a spread gang on one node": ([pod("p", "a0", gang=SPREAD), pod("q", "a1", gang=SPREAD)], "breaks host="),
    "bundles in two racks": ([gang("0/a", "1/c", bundles=2)], "breaks rack=STRICT_PACK"),
    "two seats of one rank": ([gang("0/a/p", "0/a/q")], "two seats of rank 0"),
    "two seats for one pod": ([gang("0/a/p/0", "1/b/p/0")], "seats p twice"),
    "two ranks for one member": ([instance("p", "p")], "gives pod p two ranks"),
}
RIGHT = {
    "a device that is exactly full": [pod("p", "a0", mib=600, cores=60), pod("q", "a0", mib=400, cores=40)],
    "the room of a finished pod": [pod("p", "a0"), pod("p", "a0", status={"phase": "Failed"}), pod("q", "a0")],
    "a percentage, rounded down": [pod("p", "a0", mib=330, asks={"gpumem": 0, "gpumem-percentage": 33})],
    "limits that are exactly used": [pod("p", "a0", cores=50, namespace="capped"), pod("q", "a1", labels=QUEUED)],
    "a gang that moves": [pod("p", "a0", gang=PACKED, **LEAVING), pod("q", "c0", gang=PACKED)],
    "seats with no place": [gang("0/a", "1", "2", bundles=3)],
}


@pytest.mark.parametrize(("history", "verdict"), WRONG.values(), ids=list(WRONG))
def test_the_auditor_catches(history, verdict):
    assert audited(*FLEET, *history[:-1]).violations == []
    [violation] = audited(*FLEET, *history).violations
    assert verdict in violation


@pytest.mark.parametrize("history", RIGHT.values(), ids=list(RIGHT))
def test_the_auditor_allows(history):
    assert audited(*FLEET, *history).violations == []


def test_pods_that_are_seen_before_their_node_are_judged_when_it_comes():
    auditor = audited(pod("p", "a0"), pod("q", "a0"))
    assert auditor.violations == []
    auditor.see_nodes([node("a")])
    assert "device a0 is over-committed" in auditor.violations[0]


def test_pods_on_a_deleted_node_are_still_judged():
    auditor = audited(node("a"), pod("p", "a0"))
    auditor.see_nodes([], [node("a")])
    auditor.see_pods([pod("q", "a0")])
    assert "device a0 is over-committed" in auditor.violations[0]


@pytest.mark.parametrize(("deleted", "violations"), [("a", 0), ("c", 1)])
def test_a_new_leader_need_not_count_pods_on_a_deleted_node_even_if_that_news_is_late(deleted, violations):
    auditor = audited(*FLEET, pod("p", "a0", labels=QUEUED))
    auditor.see_pods([pod("q", "b0", labels=QUEUED)])
    auditor.review()
    auditor.see_pods([], [pod("q", "b0")])
    auditor.see_nodes([], [node(deleted)])
    auditor.see_nodes([node(deleted)])
    auditor.review()
    assert len(auditor.violations) == violations


@pytest.mark.parametrize(
    ("name", "acquired", "violations"),
    [("moorage-scheduler", "first", 1), ("moorage-assembler", "second", 1), ("moorage-scheduler", "second", 0)],
)
def test_pods_on_a_deleted_node_count_until_the_leader_changes(name, acquired, violations):
    def lease(name, acquired):
        return msgspec.convert({"metadata": {"name": name}, "spec": {"acquireTime": acquired}}, Lease)

    auditor = audited(*FLEET, pod("p", "a0", labels=QUEUED))
    auditor.see_leases([lease("moorage-scheduler", "first")])
    for number in range(3):
        auditor.see_pods([pod(f"other-{number}", "c0", mib=1)])
        auditor.review()
    auditor.see_nodes([], [node("a")])
    auditor.see_pods([pod("q", "b0", labels=QUEUED)])
    auditor.review()
    auditor.see_leases([lease(name, acquired)])
    auditor.review()
    assert len(auditor.violations) == violations


def test_a_list_is_judged_whole():
    auditor = audited(node("a"), pod("p", "a0"), pod("q", "a1"))
    auditor.see_pods([pod("r", "a0"), pod("s", "a1"), pod("p", "a0", status={"phase": "Succeeded"})], [pod("q", "a1")])
    assert (auditor.violations, auditor.seen["binds"]) == ([], 4)


def test_start_orders_give_each_rank_of_a_run_to_one_member():
    auditor = audited()
    for order in (("one", 0, "p"), ("one", 0, "p"), ("one", 1, "q"), ("two", 0, "q"), ("one", 1, "r"), ("two", 1, "q")):
        auditor.see_start(*order)
    assert auditor.violations == ["run one gave rank 1 to both q and r", "run two gave two ranks to q"]
