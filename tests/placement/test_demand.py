"""Only demand that some node could hold shapes the prices."""

import numpy as np

from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_request
from tests.support.engines import engine_with
from tests.support.manifests import as_node, as_pod, container, node, pod
from tests.support.tables import cases


def gap_prices(*arrivals, late_node=None):
    engine = engine_with(node("a", 8), node("b", 2, cpu=128), node("no-gpus", 0, cpu=1000))
    for manifest in (pod("usual", 1, 5000, cpu=4), *arrivals):
        engine.observe(read_request(as_pod(manifest)))
    if late_node:
        engine.prices()
        engine.set_node(read_node(as_node(late_node)))
        engine.choose(read_request(as_pod(pod("next"))))
    return engine.prices().gaps


@cases(
    "arrival",
    {
        "too much CPU": pod("p", 1, 8000, cpu=100000),
        "too much memory": pod("p", containers=[container("main", 1, 8000, limits={"memory": "900Ti"})]),
        "CPU that only a node without GPUs has": pod("p", 1, 8000, cpu=500),
        "CPU and GPUs that no one node has": pod("p", 4, 8000, cpu=100),
        "too many GPUs": pod("p", 9),
        "too many containers": pod("p", containers=[container(f"c{at}", 1, percent=40) for at in range(17)]),
        "a resource that no node offers": pod("p", containers=[container("main", 1, limits={"example.com/x": 1})]),
        "a selector that no node matches": pod("p", 1, 8000, nodeSelector={"zone": "nowhere"}),
    },
)
def test_a_pod_that_no_node_could_hold_changes_no_price(arrival):
    assert np.array_equal(gap_prices(arrival), gap_prices())


def test_a_pod_that_one_node_could_hold_does():
    assert not np.array_equal(gap_prices(pod("p", 2, 8000, cpu=128)), gap_prices())


def test_it_counts_once_a_node_that_could_hold_it_joins():
    large = node("large", 8, cpu=600)
    assert not np.array_equal(gap_prices(pod("p", 1, 8000, cpu=500), late_node=large), gap_prices(late_node=large))
