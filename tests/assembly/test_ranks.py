from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.assembly.ranks import rank
from moorage.gangs.roll import in_rank_order
from tests.support.assemblies import assembly_of, member_of, spec_of


def declaring(*places):
    return [member_of(name, template=template, index=index) for name, template, index in places]


def racked(**racks):
    return [member_of(name, domains=("zone", rack), node=f"node-{name}") for name, rack in racks.items()]


def names(members):
    return " ".join(member.name for member in members)


def uids(**ranks):
    return {f"uid-{name}": at for name, at in ranks.items()}


INDEXED = declaring(("a", "", 0), ("b", "", 1), ("c", "", 2), ("d", "", 3))
RACKED = racked(a="r2", b="r1", c="r2", d="r1")
CASES = {
    "an index beats a name": (declaring(("a", "", 1), ("b", "", 0)), {}, "", "b a"),
    "gaps between indexes close": (declaring(("a", "", 70), ("b", "", 5), ("c", "", 9)), {}, "", "b c a"),
    "distinct indexes need no template": (declaring(("a", "x", 1), ("b", "y", 0)), {}, "", "b a"),
    "repeated indexes go by template": (declaring(("a", "y", 0), ("b", "x", 1), ("c", "x", 0)), {}, "", "c b a"),
    "with no index, racks hold runs": (RACKED, {}, "", "b d a c"),
    "names sort as people count": ([member_of("w-10"), member_of("w-2")], {}, "", "w-2 w-10"),
    "so do racks": (racked(a="r10", b="r2"), {}, "", "b a"),
    "pods of a node are neighbours": ([member_of(n, node=at) for n, at in ("ax", "by", "cx")], {}, "", "a c b"),
    "a newcomer takes the hole": (RACKED, uids(a=0, b=1, d=3, gone=2), "", "a b c d"),
    "each hole goes to its own rack's newcomer": (RACKED, uids(c=1, b=2), "", "a c b d"),
    "a rank beyond the size is not kept": (INDEXED, uids(a=7), "", "a b c d"),
    "a rank kept twice goes to one": (INDEXED, uids(c=0, d=0), "", "d a b c"),
    "a claimant changes places with rank 0": (INDEXED, {}, "c", "c b a d"),
    "a claim beats a kept rank": (INDEXED, uids(a=0, b=1, c=2, d=3), "d", "d b c a"),
    "of two claimants the lower wins": (INDEXED, {}, "db", "b a c d"),
    "a claimant that has rank 0 keeps it": (INDEXED, uids(c=0, b=1, a=2, d=3), "bc", "c b a d"),
    "a claimant's rack comes first": (RACKED, {}, "c", "c a b d"),
    "a claimant that has gone changes nothing": (INDEXED, {}, "z", "a b c d"),
    "no members have no ranks": ([], {}, "", ""),
}


@pytest.mark.parametrize(("members", "kept", "claimants", "expected"), CASES.values(), ids=list(CASES))
def test_rank(members, kept, claimants, expected):
    assert names(rank(members, kept=kept, claimants=[f"uid-{name}" for name in claimants])) == expected


def test_a_leader_and_a_first_worker_that_both_count_from_zero_get_a_rank_each():
    members = declaring(*((f"worker-{at}", "worker", at) for at in (2, 0, 1)), ("leader-0", "leader", 0))
    assert names(rank(members)) == "leader-0 worker-0 worker-1 worker-2"


def test_workers_with_no_index_fill_the_leaders_rack_first():
    leader = member_of("z-leader", template="z", index=0, domains=("zone", "r2"), node="n9")
    workers = racked(w0="r1", w1="r2", w2="r1", w3="r2", w4="r1", w5="r2", w6="r1")
    assert names(rank([*workers, leader])) == "z-leader w1 w3 w5 w0 w2 w4 w6"


def test_a_replacement_for_rank_zero_gets_its_replicas_and_no_one_elses():
    ranked = rank([member_of("b"), member_of("c")], kept=uids(a=0, b=1))
    assignments = assembly_of(spec_of(2, data=4), ranked).assignments
    assert {a.member.name: [e.replica for e in a.endpoints] for a in assignments} == {"c": [0, 1], "b": [2, 3]}


@st.composite
def crowds(draw, indexes):
    places = st.tuples(st.sampled_from("xy"), indexes, st.sampled_from(["r1", "r01", "r2"]), st.sampled_from("mn"))
    return [
        member_of(f"p{at}", template=template, index=index, domains=(rack,), node=rack + node)
        for at, (template, index, rack, node) in enumerate(draw(st.lists(places, min_size=1, max_size=12)))
    ]


ANY_INDEX = st.none() | st.integers(0, 5)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@seeded
@given(crowds(ANY_INDEX), st.data())
def test_the_order_of_arrival_never_matters(members, data):
    some = st.sampled_from([member.uid for member in members])
    kept, claimants = data.draw(st.dictionaries(some, st.integers(0, 12))), data.draw(st.lists(some, max_size=3))
    ranked = rank(members, kept=kept, claimants=claimants)
    shuffled = data.draw(st.permutations(members))
    assert rank(shuffled, kept=dict(reversed(kept.items())), claimants=claimants[::-1]) == ranked
    assert sorted(member.uid for member in ranked) == sorted(member.uid for member in members)
    assert not claimants or ranked[0].uid in claimants


@seeded
@given(crowds(ANY_INDEX), st.data())
def test_survivors_keep_their_ranks(members, data):
    earlier = data.draw(st.permutations(members))
    kept = {member.uid: at for at, member in enumerate(earlier) if data.draw(st.booleans())}
    assert {member.uid: at for at, member in enumerate(rank(members, kept=kept))}.items() >= kept.items()


@seeded
@given(crowds(st.none()))
def test_no_rack_or_node_is_split(members):
    ranked = rank(members)
    for places in ([member.domains for member in ranked], [member.node for member in ranked]):
        assert places == sorted(places, key=places.index)


@seeded
@given(crowds(st.integers(0, 9)))
def test_declared_ranks_agree_with_the_schedulers_seats(members):
    seats = [SimpleNamespace(name=m.name, declaration=SimpleNamespace(rank=m.index, role=m.template)) for m in members]
    assert names(rank(members)) == names(in_rank_order(seats))
