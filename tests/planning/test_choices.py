"""Which of the arrangements that fit is chosen, and what is said when none does."""

import itertools

from moorage.dialects.gangs import Owners, declare
from moorage.dialects.pods import read_request
from moorage.placement.steps import finish
from moorage.planning.planner import Planner, Problem
from tests.support.engines import engine_with
from tests.support.gangs import HOST, RACK, member, rack
from tests.support.manifests import as_pod, node, pod
from tests.support.tables import cases

ZONE = "example.com/zone"


def plan(nodes, topology, *members, fixed=None):
    """Members are given as numbers of GPUs, or as pods. Returns their nodes, or the shortfall."""
    spec = declare(as_pod(member("g", "p", 2, topology=topology)), Owners()).spec
    pods = [pod("p", each) if isinstance(each, int) else each for each in members]
    ranks = (rank for rank in itertools.count() if rank not in (fixed or {}))
    wanted = {next(ranks): read_request(as_pod(each)) for each in pods}
    problem = Problem(topology=spec.topology, wanted=wanted, fixed=fixed or {})
    outcome = finish(Planner(engine_with(*nodes).ledger).plan(problem))
    return [outcome[rank].node for rank in wanted] if isinstance(outcome, dict) else outcome.text


def racks_of(nodes):
    return "".join(name[0] for name in nodes)


THREE_RACKS = [*rack("a", 8), *rack("b", 6), *rack("c", 3)]
TWO_ZONES = [
    *(n for name, size in (("a", 2), ("b", 2)) for n in rack(name, size, labels={ZONE: "east"})),
    *(n for name, size in (("c", 3), ("d", 5)) for n in rack(name, size, labels={ZONE: "west"})),
]


@cases(
    "nodes, topology, size, racks",
    {
        "the smallest rack that holds it": (THREE_RACKS, f"{RACK}=STRICT_PACK", 5, "bbbbb"),
        "the same when it is only a wish": (THREE_RACKS, f"{RACK}=PACK", 3, "ccc"),
        "the roomiest, and the tightest for the rest": (THREE_RACKS, f"{RACK}=PACK", 11, "aaaaaaaaccc"),
        "an even spread, in runs of ranks": (THREE_RACKS, f"{RACK}=SPREAD", 6, "aabbcc"),
        "whole slices only": (THREE_RACKS, f"{RACK}=PACK/4", 12, "aaaaaaaabbbb"),
        "a slice to each rack": (THREE_RACKS, f"{RACK}=STRICT_SPREAD/3", 6, "cccbbb"),
        "one rack before a smaller zone": (TWO_ZONES, f"{ZONE}=STRICT_PACK,{RACK}=PACK", 4, "dddd"),
        "one zone when no rack will do": (TWO_ZONES, f"{ZONE}=PACK,{RACK}=PACK", 6, "dddddc"),
        "one rack in each zone": (TWO_ZONES, f"{ZONE}=SPREAD,{RACK}=STRICT_PACK", 4, "ddaa"),
        "labelled nodes before the others": (
            [*rack("a", 2), *(node(f"x{n}", 8) for n in range(3))],
            f"{RACK}=PACK",
            3,
            "aax",
        ),
    },
)
def test_domains(nodes, topology, size, racks):
    assert racks_of(plan(nodes, topology, *[8] * size)) == racks


def test_one_rack_name_in_two_zones_is_two_racks():
    nodes = [node(f"{zone}{n}", 8, labels={ZONE: zone, RACK: "r1"}) for zone in "ew" for n in range(2)]
    assert plan(nodes, f"{ZONE}=PACK,{RACK}=STRICT_PACK", 8, 8, 8) == "needs 3 nodes in one rack; the best, r1, has 2"


def test_small_members_take_the_tightest_node_that_holds_them_all():
    assert plan([node("big", 8), node("snug", 4), node("tiny", 2)], None, 1, 1, 1) == ["snug"] * 3


def test_a_replacement_joins_its_slice_and_otherwise_its_neighbours():
    fixed = {0: "a-n0", 1: "a-n1", 2: "b-n0"}
    assert racks_of(plan(THREE_RACKS, f"{RACK}=PACK/2,{HOST}=STRICT_SPREAD", 8, fixed=fixed)) == "b"
    assert racks_of(plan(THREE_RACKS, f"{RACK}=PACK,{HOST}=STRICT_SPREAD", 8, fixed=fixed)) == "b"


@cases(
    "topology, members, text",
    {
        "too few nodes": (f"{RACK}=STRICT_PACK", [8] * 9, "needs 9 nodes in one rack; the best, a, has 8"),
        "a leader counts with its workers": (
            f"{RACK}=STRICT_PACK",
            [pod("leader", 8, cpu=1), *[8] * 8],
            "needs 9 nodes in one rack; the best, a, has 8",
        ),
        "several to a node": (
            f"{RACK}=STRICT_PACK",
            [4] * 17,
            "needs room for 17 members in one rack; the best, a, has room for 16",
        ),
        "one node": (
            f"{HOST}=STRICT_PACK",
            [4] * 3,
            "needs room for 3 members on one node; the best, a-n0, has room for 2",
        ),
        "too few racks": (f"{RACK}=STRICT_SPREAD", [1] * 4, "needs 4 racks, one for each member; the cluster has 3"),
        "one member is too large": (None, [9, 1], "needs room for 1 of its 2 members; the cluster has none"),
        "no rack holds one": (
            f"{RACK}=STRICT_PACK",
            [9, 9],
            "needs room for 2 members in one rack; no rack has room for even one",
        ),
        "an unknown label": (f"{ZONE}=STRICT_PACK", [1], f"needs nodes with the label {ZONE}, and no node has it"),
    },
)
def test_shortfalls(topology, members, text):
    assert plan(THREE_RACKS, topology, *members) == text


def test_a_search_that_hits_its_limit_says_so():
    # Odd sizes cannot fill these nodes, but every total says that they might.
    members = [pod("p", cpu=size) for size in (5, 7, 9) for _ in range(8)] + [pod("p", cpu=8)]
    text = plan([node(f"n{n}", 0, cpu=11) for n in range(16)], None, *members)
    assert text == "needs room for 25 members; the search found none within its limit of 10,000 placements"
