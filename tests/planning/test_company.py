"""Plans for members with rules about each other, against trying every arrangement."""

import random

from msgspec.structs import replace

from moorage.dialects.gangs import Owners, declare
from moorage.model.volumes import Volume
from moorage.placement.ledger import Ledger
from moorage.placement.steps import finish
from moorage.planning.planner import Planner, Problem
from moorage.scheduler.state.cluster import Cluster
from tests.support.gangs import member
from tests.support.manifests import as_node, as_pod, node, pod
from tests.support.neighbours import allowed_nodes, likes, random_rules, rules, spread, term
from tests.support.tables import cases

WEB = {"app": "web"}
TOPOLOGY = declare(as_pod(member("g", "p", 2)), Owners()).spec.topology


def nodes_in(**zones):
    return {f"{z}{at}": {"zone": z, "host": f"{z}{at}"} for z, count in zones.items() for at in range(count)}


def plan(nodes, members, bound=(), *, gpus=2, volumes=lambda _rank: (), limits=None):
    cluster = Cluster(Ledger(), ["moorage"])
    cluster.ledger.census.set_namespaces({"default": {}})
    for name, labels in nodes.items():
        cluster.apply_node(as_node(node(name, gpus, labels=labels)))
        cluster.ledger.set_attach_limits(name, limits or {})
    for manifest in (*bound, *members):
        cluster.apply_pod(as_pod(manifest))
    wanted = {rank: replace(each.need, volumes=volumes(rank)) for rank, each in enumerate(cluster.pending.values())}
    outcome = finish(Planner(cluster.ledger).plan(Problem(topology=TOPOLOGY, wanted=wanted)))
    return [outcome[rank].node for rank in wanted] if isinstance(outcome, dict) else outcome


def alike(size, **fields):
    return [pod(f"p{rank}", 1, labels=WEB, **fields) for rank in range(size)]


@cases(
    "fields, size, zones",
    {
        "one to a zone": (rules([], [term("zone", **WEB)]), 3, "abc"),
        "all in the zone that holds them": (rules([term("zone", **WEB)]), 30, "c" * 30),
        "together, one to a node": (rules([term("zone", **WEB)], [term("host", **WEB)]), 15, "c" * 15),
        "spread": (spread("zone", WEB), 6, "aabbcc"),
        "spread by preference": (spread("zone", WEB, whenUnsatisfiable="ScheduleAnyway"), 3, "abc"),
        "apart by preference": (likes("podAntiAffinity", term("zone", **WEB)), 3, "abc"),
    },
)
def test_members_keep_their_rules_about_each_other(fields, size, zones):
    assert "".join(sorted(name[0] for name in plan(nodes_in(a=14, b=13, c=15), alike(size, **fields)))) == zones


@cases(
    "fields, size, rule",
    {
        "too few nodes": (rules([], [term("host", **WEB)]), 43, "required pod anti-affinity"),
        "no zone is large enough": (rules([term("zone", **WEB)]), 31, "required pod affinity"),
        "the smallest zone holds the others back": (spread("zone", WEB), 81, "topology spread constraints"),
    },
)
def test_a_hopeless_gang_is_settled_without_a_long_search(fields, size, rule):
    shortfall = plan(nodes_in(a=14, b=13, c=15), alike(size, **fields))
    assert shortfall.text.endswith(f", given {rule}")
    assert not shortfall.limited


def test_a_member_is_placed_after_the_one_that_it_must_be_near():
    members = [pod("w", 1, **rules([term("host", **WEB)])), pod("leader", 1, labels=WEB, nodeSelector={"zone": "b"})]
    assert plan(nodes_in(a=1, b=1), members) == ["b0", "b0"]


def test_members_volumes_count_against_each_other():
    nodes, members = nodes_in(a=2), alike(2)
    assert len(set(plan(nodes, members, volumes=lambda rank: (Volume(f"v{rank}", "disk"),), limits={"disk": 1}))) == 2
    assert "ReadWriteOncePod" in plan(nodes, members, volumes=lambda _rank: (Volume("v", sole=True),)).text
    assert "being bound" in plan(nodes, members, gpus=1, volumes=lambda _rank: (Volume("v", unbound=True),)).text


def test_like_members_are_planned_exactly_when_some_order_of_places_keeps_the_rules():
    verdicts = set()
    for seed in range(150):
        rng, nodes = random.Random(seed), nodes_in(x=2, y=1) | {"bare": {"host": "bare"}}
        bound = [
            pod(f"b{at}", labels={"app": rng.choice("ab")}, nodeName=rng.choice(list(nodes)), **fields)
            for at, fields in enumerate([{}, random_rules(rng, ["zone", "host"])][: rng.randrange(3)])
        ]
        fields = random_rules(rng, ["zone", "host"])
        members = [pod(f"p{rank}", 1, labels={"app": "a"}, **fields) for rank in range(rng.randint(2, 4))]
        good = {tuple(sorted(places)) for places in _sequences(members, nodes, bound, ())}
        outcome = plan(nodes, members, bound)
        assert tuple(sorted(outcome)) in good if good else not outcome.limited, seed
        verdicts.add(bool(good))
    assert verdicts == {True, False}


def _sequences(members, nodes, bound, places):
    if not members:
        yield places
        return
    first, *rest = members
    for name in allowed_nodes(first, nodes, bound, {"default": {}}):
        if places.count(name) < 2:
            placed = first | {"spec": first["spec"] | {"nodeName": name}}
            yield from _sequences(rest, nodes, [*bound, placed], (*places, name))
