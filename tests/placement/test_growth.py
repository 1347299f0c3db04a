"""Caches stay useful in a large cluster, and bounded in one that keeps changing."""

from moorage.dialects.pods import read_request
from moorage.model.nodes import Node
from moorage.model.rules import NodeRules, Taint, Toleration
from moorage.placement import scores
from moorage.placement.labels import Column, LabelIndex
from tests.support.engines import engine_with, place
from tests.support.manifests import as_pod, node, pod


def test_an_ordinary_mix_of_requests_stays_scored_however_large_the_cluster(monkeypatch):
    monkeypatch.setattr(scores, "_MAX_CELLS", 1)
    engine = engine_with(node("a"))
    requests = [read_request(as_pod(pod("p", 1, mib))) for mib in range(1, 300)]
    first, second = ([engine.score(request) for request in requests] for _ in range(2))
    assert all(one is other for one, other in zip(first, second, strict=True))


def test_values_that_no_node_has_any_more_are_forgotten():
    column = Column(lambda node: node.name, "")
    for number in range(1000):
        column.set(number % 3, Node(name=f"n{number}", allocatable={}))
    assert [column.values[code] for code in column.first(3)] == ["n999", "n997", "n998"]
    assert len(column.values) < 100


def test_taints_are_judged_rightly_as_they_come_and_go():
    index = LabelIndex()
    for number in range(300):
        index.set_node(number % 2, Node(name="n", allocatable={}, taints=(Taint("k", str(number)),)))
        rules = NodeRules(tolerations=(Toleration("k", str(number)),))
        assert [index.allows(rules, row) for row in range(min(number + 1, 2))].index(True) == number % 2


def test_the_node_with_the_fewest_soft_taints_that_a_pod_minds_goes_first():
    def soft(*keys):
        return [{"key": key, "effect": "PreferNoSchedule"} for key in keys]

    engine = engine_with(node("two", taints=soft("a", "b")), node("one", taints=soft("a")), node("none", 2))
    order = [place(engine, pod(f"p{number}", 1)).node for number in range(4)]
    assert order == ["none", "none", "one", "two"]
