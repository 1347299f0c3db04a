from moorage.dialects.gangs import Owners, owner_keys
from tests.dialects.gangs.helpers import (
    KINDS,
    KUEUE,
    SIZE,
    TOPOLOGY,
    apply,
    declared,
    levels,
    member,
    owning,
)
from tests.support.tables import cases

VOLCANO = "Volcano PodGroup"
IN_VOLCANO = {"scheduling.k8s.io/group-name": "train"}
IN_COSCHEDULING = {"scheduling.x-k8s.io/pod-group": "train"}
RACK = {"highestTierName": "example.com/rack"}
every_format = cases(
    ("noun", "labels", "annotations"),
    {
        "Volcano": (VOLCANO, {}, IN_VOLCANO),
        "Volcano's other key": (VOLCANO, {}, {"scheduling.volcano.sh/group-name": "train"}),
        "coscheduling": ("PodGroup", IN_COSCHEDULING, {}),
    },
)


def in_volcano(spec, annotations=None):
    return declared({}, IN_VOLCANO | (annotations or {}), owning(VOLCANO, spec))


@every_format
def test_a_pod_follows_its_pod_group(noun, labels, annotations):
    owners = Owners()
    early = declared(labels, annotations, owners)
    assert early.awaited == f"the {noun} train does not exist"

    key = apply(owners, noun, {"minMember": 3})
    assert owner_keys(member(labels, annotations).metadata) == (key,)
    known = declared(labels, annotations, owners)
    assert (known.gang, known.spec.minimum, known.awaited) == (early.gang, 3, "")
    assert apply(owners, noun, {"minMember": 3}, {"phase": "Running"}) is None

    assert owners.unreadable(KINDS[noun], "default", "train", "Expected `int`") == key
    assert declared(labels, annotations, owners).problem == f"the {noun} train cannot be read (Expected `int`)."
    assert owners.remove(KINDS[noun], "default", "train") == key
    assert owners.remove(KINDS[noun], "default", "train") is None
    assert declared(labels, annotations, owners) == early


@every_format
def test_without_the_crd_only_a_native_size_helps(noun, labels, annotations):
    owners = Owners(installed=lambda kind: False)
    assert f"cannot list podgroups.{KINDS[noun].group}" in declared(labels, annotations, owners).awaited
    assert declared(labels, annotations | {SIZE: "2"}, owners).spec.minimum == 2


@every_format
def test_sizes_at_the_edges(noun, labels, annotations):
    for minimum in (0, 1):
        assert declared(labels, annotations, owning(noun, {"minMember": minimum})) is None
    for minimum in (-1, 9000):
        assert "spec.minMember" in declared(labels, annotations, owning(noun, {"minMember": minimum})).problem


def test_a_pod_group_of_another_namespace_does_not_count():
    assert declared(IN_COSCHEDULING, {}, owning("PodGroup", {"minMember": 2}, namespace="other")).awaited


def test_one_name_in_three_formats_is_three_gangs():
    in_kueue = {KUEUE + "pod-group-name": "train"}
    assert len({declared({}, IN_VOLCANO).gang, declared(IN_COSCHEDULING).gang, declared(in_kueue).gang}) == 3


def test_task_minimums_use_the_names_of_roles():
    spec = {"minMember": 4, "minTaskMember": {"worker": 2, "ps": 1, "spare": 0}}
    declaration = in_volcano(spec, {"volcano.sh/task-spec": "ps", "moorage.dev/rank": "3"})
    assert (declaration.spec.minimum, declaration.spec.role_minimums) == (4, (("ps", 1), ("worker", 2)))
    assert declaration.role == "ps"
    assert in_volcano(spec | {"minMember": 2}).spec.role_minimums == ()
    assert in_volcano(spec, {SIZE: "2"}).spec.role_minimums == ()
    assert in_volcano(spec | {"minMember": 0}).spec.minimum == 3


@cases(
    ("spec", "minimum", "expected"),
    {
        "hard by default": ({"networkTopology": RACK}, 2, "example.com/rack=STRICT_PACK"),
        "soft": ({"networkTopology": RACK | {"mode": "soft"}}, 2, "example.com/rack=PACK"),
        "soft by number": ({"networkTopology": {"mode": "soft", "highestTierAllowed": 1}}, 2, ""),
        "subgroups": ({"subGroupPolicy": [{"subGroupSize": 4, "minSubGroups": 2}]}, 8, ""),
        "subgroups in racks": (
            {
                "networkTopology": {"highestTierName": "example.com/block"},
                "subGroupPolicy": [{"subGroupSize": 2, "minSubGroups": 3, "networkTopology": RACK}],
            },
            6,
            "example.com/block=STRICT_PACK,example.com/rack=PACK/2",
        ),
    },
)
def test_volcano_topology(spec, minimum, expected):
    declaration = in_volcano({"minMember": 2} | spec)
    assert (declaration.spec.minimum, levels(declaration)) == (minimum, expected)


@cases(
    ("spec", "field"),
    {
        "tier number": ({"networkTopology": {"highestTierAllowed": 2}}, "spec.networkTopology.highestTierAllowed"),
        "tier name": ({"networkTopology": {"highestTierName": "leaf"}}, "spec.networkTopology.highestTierName"),
        "no tier": ({"networkTopology": {"mode": "hard"}}, "spec.networkTopology is hard"),
        "in a subgroup": (
            {"subGroupPolicy": [{"subGroupSize": 2, "networkTopology": {"highestTierAllowed": 1}}]},
            "spec.subGroupPolicy[0].networkTopology.highestTierAllowed",
        ),
        "unlike subgroups": (
            {"subGroupPolicy": [{"subGroupSize": size, "networkTopology": RACK} for size in (2, 4)]},
            "spec.subGroupPolicy does not give all tasks",
        ),
        "subgroups of no size": ({"subGroupPolicy": [{"networkTopology": RACK}]}, "subGroupSize of 0"),
    },
)
def test_a_hard_constraint_is_never_ignored(spec, field):
    spec = {"minMember": 4} | spec
    for annotations in ({}, {SIZE: "1"}, {KUEUE + "podset-required-topology": "rack"}):
        problem = in_volcano(spec, annotations).problem
        assert field in problem
        assert TOPOLOGY in problem
    assert levels(in_volcano(spec, {TOPOLOGY: "rack=STRICT_PACK"})) == "rack=STRICT_PACK"
