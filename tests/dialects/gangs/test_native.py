import re

from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.dialects.gangs import (
    Owners,
    coscheduling,
    declare,
    disagreement,
    jobs,
    jobset,
    kueue,
    leaderworkerset,
    native,
    owner_keys,
    volcano,
)
from moorage.model.gangs import Declaration, GangSpec
from tests.dialects.gangs.helpers import (
    BUNDLE,
    COMPLETION_INDEX,
    GANG,
    KUEUE,
    NODE,
    RANK,
    REPAIR,
    SIZE,
    TOPOLOGY,
    apply,
    declared,
    indexed,
    levels,
    member,
    owning,
)
from tests.support.tables import cases

VALID_NAME = re.compile(r"(?=.{1,63}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def of_four(annotations=None, labels=None):
    return declared({GANG: "train"} | (labels or {}), {SIZE: "4"} | (annotations or {}))


def test_an_ordinary_pod():
    labels = {"app": "web", "apps.kubernetes.io/pod-index": "2"}
    assert declared(labels) is None
    assert owner_keys(member(labels).metadata) is None


def test_a_label_and_a_size():
    assert of_four() == Declaration(gang="train", source=f"label {GANG}", spec=GangSpec(minimum=4))
    assert owner_keys(member({GANG: "train"}).metadata) == ()
    assert of_four({SIZE: "1"}).spec.minimum == 1


def test_members_share_one_spec():
    assert of_four({TOPOLOGY: "rack=PACK", RANK: "0"}).spec is of_four({TOPOLOGY: " rack = PACK", RANK: "1"}).spec


@cases(
    ("text", "expected"),
    {
        "two levels": ("a.io/zone=SPREAD,rack=STRICT_PACK", "a.io/zone=SPREAD,rack=STRICT_PACK"),
        "spaces": (" a.io/zone = PACK , rack = PACK / 2 , ", "a.io/zone=PACK,rack=PACK/2"),
        "Ray's node key": ("ray.io/node-id=STRICT_SPREAD", f"{NODE}=STRICT_SPREAD"),
        "empty": ("", ""),
    },
)
def test_topology(text, expected):
    assert levels(of_four({TOPOLOGY: text})) == expected


@cases(("text", "seconds"), {"fraction": ("1.5", 1.5), "at once": ("0", 0), "never": ("never", None)})
def test_repair_time(text, seconds):
    assert of_four({REPAIR: text}).spec.repair_seconds == seconds


@cases(
    ("key", "text", "saying"),
    {
        "size in words": (SIZE, "four", "is 'four'. Use a whole number from 1 to 8,192"),
        "size 0": (SIZE, "0", "is '0'"),
        "negative size": (SIZE, "-4", "is '-4'"),
        "size over the limit": (SIZE, "8193", "is '8193'"),
        "endless size": (SIZE, "9" * 5000, "9...'"),
        "superscript size": (SIZE, "²", "is '²'"),
        "no strategy": (TOPOLOGY, "rack", "Use LABEL=STRATEGY"),
        "unknown strategy": (TOPOLOGY, "rack=TIGHT", "'TIGHT' for rack. Use one of PACK, SPREAD"),
        "bad label": (TOPOLOGY, "my rack=PACK", "'my rack', which is not a label key"),
        "no label": (TOPOLOGY, "=PACK", "not a label key"),
        "slices of 0": (TOPOLOGY, "rack=PACK/0", "slice size '0'"),
        "uneven slices": (TOPOLOGY, "block=PACK/4,rack=PACK/3", "slices of 3 inside slices of 4"),
        "the node twice": (TOPOLOGY, f"ray.io/node-id=PACK,{NODE}=PACK", "twice"),
        "the node first": (TOPOLOGY, f"{NODE}=PACK,rack=PACK", "widest first"),
        "negative repair": (REPAIR, "-1", "or never"),
        "repair with a unit": (REPAIR, "5m", "is '5m'"),
        "repair nan": (REPAIR, "nan", "is 'nan'"),
        "repair inf": (REPAIR, "inf", "is 'inf'"),
        "rank": (RANK, "-1", "0 or more"),
        "bundle": (BUNDLE, "-2", "-1 for any"),
    },
)
def test_a_bad_value_names_its_field(key, text, saying):
    declaration = of_four({key: text})
    assert (declaration.gang, declaration.spec) == ("train", None)
    assert key in declaration.problem
    assert saying in declaration.problem


@cases(
    ("labels", "annotations"),
    {
        "size": ({}, {SIZE: "4"}),
        "topology": ({}, {TOPOLOGY: "rack=PACK"}),
        "bundle": ({BUNDLE: "0"}, {}),
        "empty label": ({GANG: ""}, {SIZE: "4"}),
    },
)
def test_asking_for_a_gang_without_naming_one_is_a_problem(labels, annotations):
    assert f"label {GANG}" in declared(labels, annotations).problem


@cases(
    ("labels", "annotations", "bundle"),
    {
        "unset": ({}, {}, None),
        "label": ({BUNDLE: "2"}, {}, 2),
        "annotation": ({}, {BUNDLE: "0"}, 0),
        "any": ({}, {BUNDLE: "-1"}, None),
    },
)
def test_with_no_size_a_pod_joins_a_placement_group(labels, annotations, bundle):
    expected = Declaration(gang="pg", source=f"label {GANG}", bundle=bundle)
    assert declared({GANG: "pg"} | labels, annotations) == expected


def test_another_format_gives_the_size_unless_the_pod_asks_for_a_bundle():
    owners, labels = owning("Job", indexed(3)), {GANG: "mine", COMPLETION_INDEX: "2"}
    sized = declared(labels, {}, owners, job="train")
    assert (sized.gang, sized.spec.minimum, sized.rank) == ("mine", 3, 2)
    assert declared(labels, {BUNDLE: "-1"}, owners, job="train").spec is None


def test_labels_that_are_not_names_get_distinct_valid_ones():
    labels = ["my-gang", "My-Gang", "my_gang", "my..gang", "my.-gang", "A" * 63, "A" * 62 + "B"]
    names = [declared({GANG: label}).gang for label in labels]
    assert len(set(names)) == len(labels)
    assert all(VALID_NAME.fullmatch(name) for name in names)
    assert all(name.startswith("my-gang") for name in names[:5])


@cases(
    ("labels", "rank", "role"),
    {
        "none": ({}, None, ""),
        "native first": ({RANK: "7", "apps.kubernetes.io/pod-index": "1"}, 7, ""),
        "StatefulSet": ({"apps.kubernetes.io/pod-index": "3"}, 3, ""),
        "Kueue": ({KUEUE + "pod-group-pod-index": "2"}, 2, ""),
        "Volcano": ({"volcano.sh/task-index": "1", "volcano.sh/task-spec": "ps"}, 1, "ps"),
        "Kubeflow": (
            {"training.kubeflow.org/replica-type": "Master", "training.kubeflow.org/replica-index": "0"},
            0,
            "master",
        ),
        "an index that is no number": ({"apps.kubernetes.io/pod-index": "x"}, None, ""),
    },
)
def test_ranks(labels, rank, role):
    declaration = of_four(labels=labels)
    assert (declaration.rank, declaration.role) == (rank, role)


@cases(
    ("annotations", "text"),
    {
        "equal": ({}, ""),
        "size": ({SIZE: "5"}, f"{SIZE} is 4 and 5"),
        "topology": ({TOPOLOGY: "rack=PACK/2"}, f"{TOPOLOGY} is unset and rack=PACK/2"),
        "repair": ({REPAIR: "never"}, f"{REPAIR} is 300 and never"),
    },
)
def test_disagreements(annotations, text):
    assert disagreement(of_four(), of_four(annotations)) == text


def test_a_member_without_a_size_disagrees():
    assert disagreement(declared({GANG: "train"}), of_four()) == f"{SIZE} is unset and 4"


KEYS = sorted(
    value
    for module in (native, volcano, coscheduling, kueue, leaderworkerset, jobset, jobs)
    for name, value in vars(module).items()
    if name.isupper() and isinstance(value, str) and "/" in value
)
VALUES = st.sampled_from(["train", "0", "1", "2", "4", "-1", "", "true", "rack", "rack=PACK/2", NODE]) | st.text()
MARKS = st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=2, max_size=16)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(MARKS, MARKS, st.booleans())
def test_any_marks_give_a_usable_answer_that_depends_only_on_the_listed_owners(labels, annotations, installed):
    pod, owners, listed = (
        member(labels, annotations, job="train"),
        Owners(lambda _: installed),
        Owners(lambda _: installed),
    )
    specs = {
        "Job": indexed(4),
        "PodGroup": {"minMember": 2},
        "Volcano PodGroup": {"minMember": 3},
        "JobSet": {"replicatedJobs": [{"name": "train", "replicas": 2}]},
        "LeaderWorkerSet": {"leaderWorkerTemplate": {"workerTemplate": {"spec": {}}}},
    }
    for noun, spec in specs.items():
        if apply(owners, noun, spec) in (owner_keys(pod.metadata) or ()):
            apply(listed, noun, spec)
    declaration = declare(pod, owners)
    assert declaration == declare(pod, listed)
    if declaration is not None:
        assert VALID_NAME.fullmatch(declaration.gang)
        assert sum(map(bool, (declaration.spec, declaration.problem, declaration.awaited))) <= 1
        assert declaration.spec is None or declaration.spec.minimum >= 1
