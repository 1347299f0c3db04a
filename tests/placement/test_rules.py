from moorage.dialects.nodes import read_node
from tests.support.engines import engine_with, place, why
from tests.support.manifests import as_node, node, pod
from tests.support.tables import cases

TAINT = {"key": "team", "value": "red", "effect": "NoSchedule"}
AFFINITY = "outside the required node affinity"


def affinity(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return {"affinity": {"nodeAffinity": required}}


def term(*expressions, of="matchExpressions"):
    return {of: [{"key": key, "operator": operator, "values": values} for key, operator, *values in expressions]}


@cases(
    ("node_spec", "pod_spec", "reason"),
    {
        "a selector that matches": ({}, {"nodeSelector": {"zone": "a"}}, None),
        "a selector needs all its labels": ({}, {"nodeSelector": {"zone": "a", "x": ""}}, "outside the node selector"),
        "terms are alternatives": ({}, affinity(term(("zone", "In", "b")), term(("size", "Exists"))), None),
        "expressions are not": ({}, affinity(term(("zone", "In", "b"), ("size", "Exists"))), AFFINITY),
        "an empty term matches nothing": ({}, affinity({}), AFFINITY),
        "NotIn passes a missing label": ({}, affinity(term(("x", "NotIn", "a"))), None),
        "DoesNotExist": ({}, affinity(term(("zone", "DoesNotExist"))), AFFINITY),
        "Gt and Lt compare numbers": ({}, affinity(term(("size", "Gt", "9"), ("size", "Lt", "11"))), None),
        "and fail on text": ({}, affinity(term(("zone", "Gt", "1"))), AFFINITY),
        "the node's name is a field": ({}, affinity(term(("metadata.name", "In", "n"), of="matchFields")), None),
        "a taint": ({"taints": [TAINT]}, {}, "tainted"),
        "a taint that is only a preference": ({"taints": [TAINT | {"effect": "PreferNoSchedule"}]}, {}, None),
        "a toleration": ({"taints": [TAINT]}, {"tolerations": [{"key": "team", "value": "red"}]}, None),
        "of another value": ({"taints": [TAINT]}, {"tolerations": [{"key": "team"}]}, "tainted"),
        "of another effect": ({"taints": [TAINT]}, {"tolerations": [TAINT | {"effect": "NoExecute"}]}, "tainted"),
        "of everything": ({"taints": [TAINT], "unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, None),
        "a cordon": ({"unschedulable": True}, {}, "cordoned"),
    },
)
def test_node_rules(node_spec, pod_spec, reason):
    engine = engine_with(node("n", labels={"zone": "a", "size": "10"}, **node_spec))
    assert [found.reason for found in why(engine, pod("p", **pod_spec)).reasons] == ([reason] if reason else [])
    assert (place(engine, pod("p", **pod_spec)) is None) == bool(reason)


def test_a_cached_verdict_follows_the_labels():
    engine, choosy = engine_with(node("n")), pod("p", nodeSelector={"zone": "a"})
    assert place(engine, choosy) is None
    engine.set_node(read_node(as_node(node("n", labels={"zone": "a"}))))
    assert place(engine, choosy).node == "n"


def test_the_explanation_counts_nodes_and_leads_with_the_nearest():
    fleet = [node(f"small-{index}", mib=4000) for index in range(3)] + [node("off", unschedulable=True)]
    explanation = why(engine_with(*fleet, node("node-12", mib=6144), node("cpu", 0)), pod("p", 1, 8192))
    assert explanation.short_form() == (
        "short of GPU memory: node-12 lacks 2,048 MiB on its roomiest GPU. "
        "0/6 nodes fit (4 short of GPU memory, 1 cordoned, 1 with too few GPUs)."
    )
