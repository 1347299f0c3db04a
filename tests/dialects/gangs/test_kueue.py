import json

from moorage.dialects.gangs import disagreement
from tests.dialects.gangs.helpers import GANG, KUEUE, NODE, SIZE, TOPOLOGY, declared, levels
from tests.support.tables import cases

GROUP, TOTAL = KUEUE + "pod-group-name", KUEUE + "pod-group-total-count"
REQUIRED, PREFERRED, UNCONSTRAINED = (
    f"{KUEUE}podset-{word}-topology" for word in ("required", "preferred", "unconstrained")
)
SLICES, SLICE_SIZE = KUEUE + "podset-slice-required-topology", KUEUE + "podset-slice-size"
NESTED = SLICES + "-constraints"


def grouped(annotations=None):
    return declared({GROUP: "train"}, {TOTAL: "8"} | (annotations or {}))


def nested(**sizes):
    return {NESTED: json.dumps([{"topology": key, "size": size} for key, size in sizes.items()])}


def test_a_pod_group():
    assert (grouped().source, grouped().spec.minimum) == ("Kueue pod group train", 8)
    assert declared({GROUP: "other"}, {GROUP: "train", TOTAL: "8"}) == grouped()
    assert f"{TOTAL} is missing" in declared({GROUP: "train"}).problem
    assert disagreement(grouped(), grouped({TOTAL: "9"})) == f"{TOTAL} is 8 and 9"


@cases(
    ("annotations", "expected"),
    {
        "required": ({REQUIRED: "rack"}, "rack=STRICT_PACK"),
        "preferred": ({PREFERRED: "rack"}, "rack=PACK"),
        "unconstrained": ({UNCONSTRAINED: "true"}, ""),
        "not unconstrained": ({UNCONSTRAINED: "false", REQUIRED: NODE}, f"{NODE}=STRICT_PACK"),
        "slices": ({REQUIRED: "block", SLICES: NODE, SLICE_SIZE: "2"}, f"block=STRICT_PACK,{NODE}=PACK/2"),
        "slices at the preferred level": ({PREFERRED: "rack", SLICES: "rack", SLICE_SIZE: "4"}, "rack=PACK/4"),
        "slices at the required level": ({REQUIRED: "rack", SLICES: "rack", SLICE_SIZE: "4"}, "rack=STRICT_PACK"),
        "nested": ({PREFERRED: "zone"} | nested(block=4, rack=2), "zone=PACK,block=PACK/4,rack=PACK/2"),
        "overridden": ({REQUIRED: "not a key", TOPOLOGY: "zone=SPREAD"}, "zone=SPREAD"),
    },
)
def test_topology_annotations_apply_to_any_gang(annotations, expected):
    assert levels(grouped(annotations)) == expected
    assert levels(declared({GANG: "train"}, {SIZE: "8"} | annotations)) == expected


@cases(
    ("annotations", "saying"),
    {
        "required and preferred": ({REQUIRED: "a", PREFERRED: "b"}, f"{REQUIRED} and {PREFERRED} exclude"),
        "both kinds of slice": ({SLICES: "a", SLICE_SIZE: "2"} | nested(b=2), "exclude each other"),
        "bad label": ({REQUIRED: "a/b/c"}, f"{REQUIRED} names 'a/b/c'"),
        "not a boolean": ({UNCONSTRAINED: "yes"}, f"{UNCONSTRAINED} is 'yes'"),
        "no slice size": ({SLICES: "rack"}, f"{SLICE_SIZE} is missing"),
        "only a slice size": ({SLICE_SIZE: "2"}, f"needs {SLICES}"),
        "not JSON": ({NESTED: "[{"}, f"{NESTED} is garbled"),
        "slices of 0": (nested(rack=0), f"{NESTED} is garbled"),
        "four layers": (nested(a=8, b=4, c=2, d=1), f"{NESTED} is garbled"),
        "narrowest first": (nested(rack=2, block=4), "slices of 4 inside slices of 2"),
    },
)
def test_bad_annotations(annotations, saying):
    assert saying in grouped(annotations).problem


def test_topology_annotations_alone_make_no_gang():
    assert declared({}, {REQUIRED: "rack"}) is None
