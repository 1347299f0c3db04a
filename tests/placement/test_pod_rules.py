"""Rules between pods, preferences and volumes, for single decisions."""

import random

import pytest
from msgspec.structs import replace

from moorage.dialects import objects
from moorage.kube.resources import NAMESPACES, Ref
from moorage.model.requests import Booking, Request
from moorage.model.rules import NodeRules, Operator, Requirement
from moorage.model.volumes import Volume
from moorage.placement.engine import Engine
from moorage.placement.reasons import explain
from moorage.placement.steps import finish
from moorage.scheduler.state.cluster import Cluster
from tests.support.manifests import as_node, as_pod, node, pod
from tests.support.neighbours import PREFERRED, allowed_nodes, likes, random_rules, rules, spread, term, with_metadata
from tests.support.tables import cases

WEB, DB = {"app": "web"}, {"app": "db"}
ZONES = {"a1": "a", "a2": "a", "b1": "b", "bare": None}
GONE = "2026-01-01T00:00:00Z"
TEAM = {"namespaceSelector": {"matchLabels": {"team": "x"}}}


class Scene:
    def __init__(self, *pods, nodes=ZONES):
        self.engine = Engine()
        self.ledger = self.engine.ledger
        self.cluster = Cluster(self.ledger, ["moorage"])
        self.namespaces = next(feed for feed in self.cluster.feeds() if feed.resource == NAMESPACES)
        self.label_namespace("default", {})
        self.label_namespace("other", {"team": "x"})
        for name, zone in nodes.items():
            self.set_node(name, {"zone": zone} if zone else {})
        for each in pods:
            self.cluster.apply_pod(as_pod(each))

    def label_namespace(self, name, labels):
        self.namespaces.on_change(objects.Namespace(objects.Metadata(name=name, labels=labels)))

    def set_node(self, name, labels, **spec):
        self.cluster.apply_node(as_node(node(name, labels=labels | {"host": name}, **spec)))

    def request(self, manifest):
        self.cluster.apply_pod(as_pod(manifest))
        return self.cluster.pending[manifest["metadata"]["uid"]].need

    def admitted(self, request):
        return {name for name, book in self.ledger.nodes.items() if self.ledger.admits(request, book)}

    def why(self, request):
        return finish(explain(self.ledger, request)).short_form()


def on(node, labels, name="", **fields):
    return pod(name or f"on-{node}", nodeName=node, labels=labels, **fields)


@cases(
    "others, fields, nodes",
    {
        "affinity": ([on("a1", DB)], rules([term("zone", **DB)]), "a1 a2"),
        "affinity to nobody": ([], rules([term("zone", **DB)]), ""),
        "the first of its group needs only the key": ([], rules([term("zone", **WEB)]), "a1 a2 b1"),
        "the second joins it": ([on("b1", WEB)], rules([term("zone", **WEB)]), "b1"),
        "one pod must meet all terms": (
            [on("a1", DB), on("a2", {"tier": "1"})],
            rules([term("zone", **DB), term("zone", tier="1")]),
            "",
        ),
        "anti-affinity spares a node without the key": ([on("a1", DB)], rules([], [term("zone", **DB)]), "b1 bare"),
        "another's anti-affinity": ([on("a1", DB, **rules([], [term("zone", **WEB)]))], {}, "b1 bare"),
        "a terminating pod still repels": (
            [with_metadata(on("a1", DB), deletionTimestamp=GONE)],
            rules([], [term("host", **DB)]),
            "a2 b1 bare",
        ),
        "other namespaces do not count": (
            [with_metadata(on("a1", DB), namespace="other")],
            rules([term("zone", **DB)]),
            "",
        ),
        "unless they are selected": (
            [with_metadata(on("a1", DB), namespace="other"), on("b1", DB)],
            rules([term("zone", scope=TEAM, **DB)]),
            "a1 a2",
        ),
        "an unknown namespace may be selected": (
            [with_metadata(on("a1", DB), namespace="new")],
            rules([], [term("zone", scope=TEAM, **DB)]),
            "b1 bare",
        ),
        "spread": ([on("a1", WEB)], spread("zone", WEB), "b1"),
        "spread leaves out terminating pods": (
            [with_metadata(on("a1", WEB), deletionTimestamp=GONE)],
            spread("zone", WEB),
            "a1 a2 b1",
        ),
        "too few domains": ([on("a1", WEB), on("b1", WEB)], spread("zone", WEB, minDomains=3), ""),
        "an empty selector counts no pod": ([on("a1", WEB), on("a2", WEB)], spread("zone", {}), "a1 a2 b1"),
        "matchLabelKeys": ([on("a1", WEB), on("b1", DB)], spread("zone", {}, matchLabelKeys=["app", "none"]), "b1"),
        "unselected nodes are no domains": (
            [on("a1", WEB)],
            spread("zone", WEB) | {"nodeSelector": {"zone": "a"}},
            "a1 a2",
        ),
        "unless the selector is ignored": (
            [on("a1", WEB)],
            spread("zone", WEB, nodeAffinityPolicy="Ignore") | {"nodeSelector": {"zone": "a"}},
            "",
        ),
    },
)
def test_required_rules(others, fields, nodes):
    scene = Scene(*others)
    assert scene.admitted(scene.request(pod("p", labels=WEB, **fields))) == set(nodes.split())


@pytest.mark.parametrize(("policy", "nodes"), [("Ignore", set()), ("Honor", {"a1", "a2"})])
def test_a_tainted_domain_counts_unless_taints_are_honoured(policy, nodes):
    scene = Scene(on("a1", WEB))
    scene.set_node("b1", {"zone": "b"}, taints=[{"key": "k", "effect": "NoSchedule"}])
    assert scene.admitted(scene.request(pod("p", labels=WEB, **spread("zone", WEB, nodeTaintsPolicy=policy)))) == nodes


def test_a_namespace_selector_fails_closed_when_namespaces_cannot_be_listed():
    scene = Scene(on("a1", DB))
    scene.namespaces.on_listed(False)
    assert scene.admitted(scene.request(pod("p", **rules([], [term("zone", scope=TEAM, **DB)])))) == {"b1", "bare"}
    drawn = scene.request(pod("q", **rules([term("zone", scope=TEAM, **DB)])))
    assert "Let the scheduler list and watch namespaces" in scene.why(drawn)


def test_a_reservation_keeps_pods_away_but_lets_none_in():
    scene = Scene()
    shy = scene.request(pod("shy", **rules([], [term("zone", **DB)])))
    drawn = scene.request(pod("drawn", **rules([term("zone", **DB)])))
    scene.ledger.book("seat", Booking(node="a1", presence=scene.request(pod("db", labels=DB)).presence, holder="gang"))
    assert (scene.admitted(shy), scene.admitted(drawn)) == ({"b1", "bare"}, set())
    with scene.ledger.without(["seat"]):
        assert scene.admitted(shy) == set(ZONES)


def test_pods_that_no_rule_concerns_stay_anonymous_and_are_booked_once():
    scene = Scene(on("a1", DB, **rules([], [term("zone", **DB)])))
    plain, other = scene.request(pod("p", labels=WEB)), scene.request(pod("q", labels={"app": "cache"}))
    assert plain == other == Request(resources=(("pods", 1),))
    scene.cluster.assume(scene.cluster.pending["p"], booking := scene.engine.choose(plain))
    clock = scene.ledger.table.clock
    scene.cluster.apply_pod(as_pod(pod("p", labels=WEB, nodeName=booking.node)))
    assert scene.ledger.table.clock == clock


def test_labels_that_no_selector_reads_do_not_tell_pods_apart():
    scene = Scene()
    first, second = (scene.request(pod(n, labels=WEB | {"index": n}, **spread("zone", WEB))) for n in "01")
    assert first == second


def _prefers_zone(zone):
    preference = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
    return {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": preference}]}}}


@cases(
    "neighbour, fields, chosen",
    {
        "with none, it packs": ({}, {}, "a1"),
        "node affinity": ({}, _prefers_zone("b"), "b1"),
        "one that no node meets": ({}, _prefers_zone("c"), "a1"),
        "pod affinity": ({}, likes("podAffinity", term("zone", **DB)), "b1"),
        "pod anti-affinity": ({}, likes("podAntiAffinity", term("zone", **WEB)), "b1"),
        "another pod's": (likes("podAffinity", term("zone", **WEB)), {}, "b1"),
        "spread": ({}, spread("zone", WEB, whenUnsatisfiable="ScheduleAnyway"), "b1"),
    },
)
def test_a_preference_wins_over_packing(neighbour, fields, chosen):
    scene = Scene(on("a1", WEB, cpu=32), on("b1", DB, **neighbour), nodes={"a1": "a", "b1": "b"})
    assert scene.engine.choose(scene.request(pod("p", cpu=1, labels=WEB, **fields))).node == chosen


def test_a_softly_tainted_node_is_the_last_resort():
    scene = Scene(on("a1", WEB, cpu=8), on("b1", WEB, cpu=7), nodes={"a1": "a", "b1": "b"})
    scene.set_node("a1", {}, taints=[{"key": "k", "effect": "PreferNoSchedule"}])
    request = scene.request(pod("p", cpu=40))
    scene.engine.book("first", first := scene.engine.choose(request))
    assert (first.node, scene.engine.choose(request).node) == ("b1", "a1")


@cases(
    "volume, nodes, reason",
    {
        "a shared one": (Volume("v"), set(ZONES), ""),
        "ReadWriteOncePod": (Volume("v", sole=True), set(), "the volume v, which is ReadWriteOncePod"),
        "one being bound": (Volume("v", unbound=True), {"a2"}, "the volume v while it is being bound"),
    },
)
def test_a_volume_that_another_pod_has(volume, nodes, reason):
    scene, request = Scene(), Request(volumes=(volume,))
    scene.ledger.book("user", Booking(node="a2", volumes=(volume,)))
    assert scene.admitted(request) == nodes
    assert reason in scene.why(request)
    scene.ledger.release("user")
    assert scene.admitted(request) == set(ZONES)


def test_an_attach_limit_counts_distinct_volumes_of_its_driver():
    scene = Scene(nodes={"n": None})
    scene.ledger.set_attach_limits("n", {"disk": 1})
    scene.engine.book("user", scene.engine.choose(same := Request(volumes=(Volume("v", "disk"), Volume("w", "nfs")))))
    other = Request(volumes=(Volume("x", "disk"),))
    assert scene.engine.choose(same)
    assert scene.engine.choose(other) is None
    assert "can attach 1 too few volumes of the driver disk" in scene.why(other)
    scene.ledger.set_attach_limits("n", {"disk": 2})
    assert scene.engine.choose(other)


def test_a_volume_ties_its_pod_to_its_nodes():
    scene, in_b = Scene(), ((Requirement("zone", Operator.IN, ("b",)),),)
    request = Request(rules=NodeRules(volumes=(("data", in_b),)))
    assert scene.engine.choose(request).node == "b1"
    assert "where the volume data can be used" in scene.why(replace(request, rules=NodeRules(volumes=(("data", ()),))))


@pytest.mark.parametrize("seed", range(25))
def test_verdicts_match_a_plain_judge_through_any_changes(seed):
    rng, scene = random.Random(seed), Scene(nodes={})
    nodes, bound, waiting, namespaces = {}, {}, {}, {"default": {}, "other": {"team": "x"}}

    def any_labels():
        return {"app": rng.choice("abc")} | rng.choice([{}, {"tier": "1"}])

    for step in range(60):
        name, action = f"n{rng.randrange(24 if seed % 2 else 5)}", rng.random()
        if action < 0.3:
            nodes[name] = rng.choice([{}, *({"zone": zone} for zone in "xxyyz")]) | {"host": name}
            scene.set_node(name, nodes[name])
        elif action < 0.35:
            nodes.pop(name, None)
            scene.cluster.remove_node(Ref("", name, name))
        elif action < 0.4:
            namespaces[namespace := rng.choice(list(namespaces))] = rng.choice([{}, {"team": "x"}])
            scene.label_namespace(namespace, namespaces[namespace])
        elif action < 0.5 and (pods := rng.choice([bound, waiting])):
            scene.cluster.remove_pod(Ref("", "", pods.pop(rng.choice(list(pods)))["metadata"]["uid"]))
        elif action < 0.6 and bound:
            change = rng.choice([{"labels": any_labels()}, {"deletionTimestamp": GONE}])
            bound[uid] = with_metadata(bound[uid := rng.choice(list(bound))], **change)
            scene.cluster.apply_pod(as_pod(bound[uid]))
        else:
            pods, fields = rng.choice([(bound, {"nodeName": name}), (waiting, {})])
            fields |= random_rules(rng, ["zone", "host"]) if rng.random() < 0.6 else {}
            fields |= {"nodeSelector": {"zone": "x"}} if rng.random() < 0.2 else {}
            manifest = pod(f"p{step}", labels=any_labels(), **fields)
            pods[f"p{step}"] = with_metadata(manifest, namespace=rng.choice(list(namespaces)))
            scene.cluster.apply_pod(as_pod(pods[f"p{step}"]))
        for uid in rng.sample(list(waiting), min(len(waiting), 2)):
            request = scene.cluster.pending[uid].need
            expected = allowed_nodes(waiting[uid], nodes, bound.values(), namespaces)
            assert scene.admitted(request) == expected
            assert all(scene.ledger.could_admit(request)[scene.ledger.nodes[name].row] for name in expected)
            booking = scene.engine.choose(request)
            assert booking.node in expected if expected else booking is None
