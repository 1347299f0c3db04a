import pytest

from chaos.auditor import calm
from tests.support.chaos import QUEUED, audited, gang, instance, node, pod

FULL = pod("full", "a0", "a1")
IN_BUNDLE = {"moorage.dev/gang": "g", "moorage.dev/bundle": "0"}
PACKED = "rack=STRICT_PACK"

UNSETTLED = {
    "a share that fits": ([pod("p", "a0", "a1", mib=600), pod("q", mib=400)], "pod q fits on a and is not bound"),
    "room beside a bundle": ([gang("0/a", bundles=1), pod("q")], "pod q fits on a"),
    "waiting with no reason": ([FULL, pod("q", status={"conditions": []})], "no reason is given"),
    "a partly bound gang": ([pod("p", "a0", "a1", gang=PACKED), pod("q", gang=PACKED)], "pod q is not bound"),
    "a nomination": ([FULL, pod("q", status={"nominatedNodeName": "a"})], "still nominated"),
    "a Gang with no pods": ([gang()], "the Gang g outlives its pods"),
    "a broken group": ([gang("0", bundles=1, state="RESCHEDULING")], "the Gang g is RESCHEDULING"),
    "a pod outside its bundle": ([gang("0/b", bundles=1), pod("p", "a0", labels=IN_BUNDLE)], "its bundle is not"),
    "a pod on no node": ([pod("p", "z0")], "there is no such node"),
    "a pod that never goes": ([pod("p", "a0", deletionTimestamp="2026-01-01T00:00:00Z")], "still terminating"),
    "a pod on a broken device": ([node("a", evict=True), pod("p", "a0")], "not evicted from a0"),
    "an instance that does not run": ([instance(phase="Assembling")], "instance i is Assembling"),
    "an instance that missed a loss": ([instance("p")], "Running with a pod that is gone"),
}
SETTLED = {
    "gaps that do not add up": [pod("p", "a0", "a1", mib=600), pod("q", mib=401)],
    "no CPU": [pod("p", "a0", cpu=8), pod("q")],
    "a closed device": [node("a", closed="is lost"), pod("p", "a1"), pod("q")],
    "room that bundles hold": [gang("0/a", "1/a", bundles=2), pod("p", "a0", labels=IN_BUNDLE), pod("q")],
    "a full quota": [pod("p", "a0", namespace="capped"), pod("q", mib=1, namespace="capped")],
    "a full queue": [pod("p", "a0", labels=QUEUED), pod("q", mib=1, labels=QUEUED)],
    "a running instance": [FULL, instance("full")],
}


@pytest.mark.parametrize(("history", "verdict"), UNSETTLED.values(), ids=list(UNSETTLED))
def test_a_calm_cluster_may_not_have(history, verdict):
    [complaint] = calm.unsettled(audited(node("a"), *history).books)
    assert verdict in complaint


@pytest.mark.parametrize("history", SETTLED.values(), ids=list(SETTLED))
def test_a_calm_cluster_may_have(history):
    assert calm.unsettled(audited(node("a"), *history).books) == []


def test_the_leaders_figures_must_be_the_auditors():
    shares = (pod("p", "a0", mib=100, cores=30), pod("q", "a0", mib=150), pod("r", "b0", labels=IN_BUNDLE), pod("s"))
    books = audited(node("a"), node("b"), gang("0/b", bundles=1), *shares).books
    assert calm.idle_devices(books) == [1, 1]
    assert calm.disagreements(books, nodes=2, waiting=1, allocated={"X": 1.3}) == []
    assert calm.disagreements(books, nodes=3, waiting=0, allocated={"X": 1.31}) == [
        "the leader counts 3 nodes, and the auditor 2",
        "the leader counts 0 waiting pods, and the auditor 1",
        "the leader counts 1.31 X given out, and the auditor 1.3",
    ]
