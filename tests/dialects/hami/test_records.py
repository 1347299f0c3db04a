import json

import pytest

from moorage.dialects import native
from moorage.dialects.handover import outline_of, refit_annotations
from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_booking
from moorage.dialects.vendors import NVIDIA
from moorage.model.devices import Grant, Role, Share
from moorage.model.errors import InvalidInput
from moorage.model.partitions import Partition, Span
from moorage.model.requests import Booking
from tests.dialects.foreign import (
    MIG,
    RECORD,
    REGISTER,
    WORK_LIST,
    adopted,
    ascend_node,
    cards,
    handed,
    held,
    pod_of,
    served,
)
from tests.support.manifests import GPU, GRANT, as_node, container, exited, grant, node, sidecar
from tests.support.tables import cases

NODE = served({REGISTER: cards("A", "B", "C")})
ONE = container(gpus=1)
NPU = container(limits={"huawei.com/Ascend910B3": 1})
NPU_RECORD, NPU_RUNTIME = "hami.io/Ascend910B3-devices-allocated", "huawei.com/Ascend910B3"


def gpus(name, *shares, role=Role.APP):
    return Grant(name, role, shares, "NVIDIA")


def instance(container_index=0, device_index=0, uuid="A", start=0, size=2):
    indexes = {"containerIndex": container_index, "deviceIndex": device_index}
    return indexes | {"gpuUUID": uuid, "profile": "2g.10gb", "placement": {"start": start, "size": size}}


def without_grant(annotations):
    return {key: text for key, text in annotations.items() if key != GRANT}


def test_a_handover_has_all_that_filter_and_bind_write():
    result = handed(pod_of(ONE), NODE, gpus("main", Share("A", 16000, 100)))
    assert without_grant(result.annotations) == {
        RECORD: "A,NVIDIA,16000,100:;",
        WORK_LIST: "A,NVIDIA,16000,100:;",
        "hami.io/vgpu-node": "n1",
        "hami.io/vgpu-time": "1772600767",
        "hami.io/bind-time": "1772600767",
        "hami.io/bind-phase": "allocating",
    }
    assert native.read_grant(result.annotations[GRANT]) == {"main": (Share("A", 16000, 100),)}
    assert (result.labels, result.locks) == ({"hami.io/vgpu-node": "n1"}, ("hami.io/mutex.lock",))


def test_containers_without_cards_are_padded():
    waiting = pod_of(ONE, container("other"), inits=[container("init")])
    assert handed(waiting, NODE, gpus("main", Share("A", 500, 5))).annotations[RECORD] == ";A,NVIDIA,500,5:;;"


def test_an_init_container_alone_takes_the_lock():
    waiting = pod_of(container(), inits=[container("init", 1)])
    assert handed(waiting, NODE, gpus("init", Share("A", 1, 0), role=Role.INIT)).locks == ("hami.io/mutex.lock",)


def test_a_long_node_name_goes_without_the_label():
    result = handed(pod_of(ONE), served({REGISTER: cards("A")}, name="n" * 64), gpus("main", Share("A", 1, 0)))
    assert (result.labels, result.annotations["hami.io/vgpu-node"]) == ({}, "n" * 64)


def test_on_a_native_node_stale_records_are_blanked_and_nothing_is_locked():
    stale = {RECORD: "A,NVIDIA,1,1:;", MIG: "[]", "hami.io/vgpu-node": "n9", "mine": "kept"}
    result = handed(
        pod_of(ONE, annotations=stale), read_node(as_node(node("n1"))), gpus("main", Share("n1-gpu0", 9, 0))
    )
    assert without_grant(result.annotations) == {RECORD: "", MIG: "", "hami.io/vgpu-node": ""}
    assert (result.labels, result.locks) == ({}, ())
    assert held(adopted(stale | result.annotations, ONE)) == {"main": [("n1-gpu0", 9, 0)]}


def test_a_pod_without_devices_gets_nothing_unless_it_brought_a_grant():
    assert handed(pod_of(container()), NODE).annotations == {}
    copied = pod_of(container(), annotations=grant(main=[("A", 1, 1)]))
    assert native.read_grant(handed(copied, NODE).annotations[GRANT]) == {}


def test_like_pods_share_an_outline():
    assert outline_of(pod_of(ONE)) is outline_of(pod_of(container(gpus=2), annotations={"a": "b"}))


@cases(
    "text",
    {
        "padded": ";A,NVIDIA,500,5:;;",
        "without the empty segments": "A,NVIDIA,500,5:;",
        "with the old filler": ",,0,0:;A,NVIDIA,500,5:;,,0,0:;",
        "with extra fields": ";A,NVIDIA,500,5,later:;;",
    },
)
def test_an_app_container_is_never_taken_for_an_init_container(text):
    booking = adopted({RECORD: text}, ONE, container("other"), inits=[container("init")], status=exited("init"))
    assert booking.grants == (gpus("main", Share("A", 500, 5)),)


def test_a_pod_first_seen_after_its_init_keeps_only_its_sidecar_and_apps():
    record = {RECORD: "A,NVIDIA,8000,0:;A,NVIDIA,1000,0:;A,NVIDIA,3000,0:;"}
    inits = [container("init", 1), sidecar("proxy", 1)]
    assert [g.role for g in adopted(record, ONE, inits=inits).grants] == [Role.INIT, Role.SIDECAR, Role.APP]
    later = adopted(record, ONE, inits=inits, status=exited("init"))
    assert held(later) == {"proxy": [("A", 1000, 0)], "main": [("A", 3000, 0)]}


def test_a_terminating_pod_is_still_booked():
    leaving = pod_of(ONE, annotations={RECORD: "A,NVIDIA,500,5:;"}, nodeName="n1")
    leaving.metadata.deletion_timestamp = "2026-01-01T00:00:00Z"
    assert held(read_booking(leaving)) == {"main": [("A", 500, 5)]}


@pytest.mark.parametrize("own", [grant(main=[("B", 1, 0)]), grant(other=[("B", 1, 0)]), {GRANT: "{"}])
def test_a_foreign_record_wins_over_a_copied_grant(own):
    assert held(adopted({RECORD: "A,NVIDIA,500,5:;"} | own, ONE)) == {"main": [("A", 500, 5)]}


def test_a_record_on_a_pod_that_asks_for_nothing_books_nothing():
    booking = adopted({RECORD: "A,NVIDIA,16000,100:;"}, container())
    assert (booking.grants, booking.doubt) == ((), "")


@cases(
    "annotations",
    {
        "too few fields": {RECORD: "A,NVIDIA,500:B,NVIDIA,1,1:;"},
        "negative": {RECORD: "A,NVIDIA,-5,0:B,NVIDIA,1,1:;"},
        "too few cards": {RECORD: "A,NVIDIA,500,5:;"},
        "one card twice": {RECORD: "A,NVIDIA,500,5:A,NVIDIA,500,5:;"},
        "consumed": {RECORD: ";;"},
        "too many containers": {RECORD: "A,NVIDIA,1,1:B,NVIDIA,1,1:;C,NVIDIA,1,1:;"},
        "for another node": {RECORD: "A,NVIDIA,1,1:B,NVIDIA,1,1:;", "hami.io/vgpu-node": "n2"},
        "an instance of no size": {RECORD: "A,NVIDIA,1,1:B,NVIDIA,1,1:;", MIG: json.dumps([instance(size=0)])},
        "an instance twice": {RECORD: "A,NVIDIA,1,1:B,NVIDIA,1,1:;", MIG: json.dumps([instance()] * 2)},
        "an instance elsewhere": {RECORD: "A,NVIDIA,1,1:B,NVIDIA,1,1:;", MIG: json.dumps([instance(uuid="Z")])},
    },
)
def test_a_bad_record_is_never_free(annotations):
    booking = adopted(annotations | grant(main=[("A", 1, 1), ("B", 1, 1)]), container(gpus=2))
    assert (booking.grants, booking.unnamed) == ((), ((NVIDIA, 2),))
    assert f"annotation {[*annotations][-1]} " in booking.doubt


def test_exclusive_use_outlasts_the_annotation_that_asked_for_it():
    by_hami = adopted({RECORD: "A,NVIDIA,5,0:;", "hami.io/gpu-scheduler-policy": "mutex"}, ONE)
    sole = gpus("main", Share("A", 5, 0, sole=True))
    assert by_hami.grants == adopted(handed(pod_of(ONE), NODE, sole).annotations, ONE).grants == (sole,)


def test_mig_instances_on_one_card_make_the_round_trip():
    main, inits = container(gpus=2), [container("init")]
    grants = (gpus("main", *(Share("A", 9984, 29, partition=Partition("2g.10gb", Span(s, 2))) for s in (0, 2))),)
    written = handed(pod_of(main, inits=inits), NODE, *grants).annotations
    assert written[RECORD] == ";A,NVIDIA,9984,29:A,NVIDIA,9984,29:;"
    assert json.loads(written[MIG]) == [instance(1, 0), instance(1, 1, start=2)]
    for annotations in (written, without_grant(written), {GRANT: written[GRANT]}):
        assert adopted(annotations, main, inits=inits).grants == grants


@pytest.mark.parametrize("container_index", [0, 1])
def test_mig_instances_are_found_in_the_unpadded_layout(container_index):
    created = instance(container_index) | {"migUUID": "MIG-a", "gpuInstanceID": 3, "computeInstanceID": 0}
    booking = adopted({RECORD: "A,NVIDIA,9984,29:;", MIG: json.dumps([created])}, ONE, inits=[container("init")])
    assert booking.grants[0].shares[0].partition == Partition("2g.10gb", Span(0, 2))


@cases(
    ("share", "runtime"),
    {
        "a template": (
            Share("N-0", 32768, 0, partition=Partition("vir10_3c_32g")),
            '[{"UUID":"N-0","temp":"vir10_3c_32g","memory":32768}]',
        ),
        "a whole chip": (Share("N-0", 65536, 0), '[{"UUID":"N-0","memory":65536}]'),
        "a soft share": (Share("N-0", 20000, 30, sharing="hami-core"), '[{"UUID":"N-0","memory":20000,"core":30}]'),
    },
)
def test_ascend_shares_make_the_round_trip(share, runtime):
    given = Grant("main", Role.APP, (share,), "Ascend910B3")
    written = handed(pod_of(NPU), ascend_node("Ascend910B3", cards("N-0")), given).annotations
    assert (written[NPU_RUNTIME], written["predicate-time"]) == (runtime, "1772600767")
    assert written[NPU_RECORD] == f"N-0,Ascend910B3,{share.memory_mib},{share.cores}:;"
    assert adopted(without_grant(written) | {"huawei.com/vnpu-mode": share.sharing}, NPU).grants == (given,)


def test_a_pod_that_missed_the_webhook_holds_its_whole_template_or_chip():
    part, whole = (adopted({NPU_RECORD: f"N-0,Ascend910B3,{mib},0:;"}, NPU).grants[0].shares for mib in (20000, 40000))
    assert part == (Share("N-0", 32768, 0, partition=Partition("vir10_3c_32g")),)
    assert whole == (Share("N-0", 40000, 0, sole=True),)


def test_one_container_has_a_grant_for_each_family_whoever_serves_it():
    annotations = node("n1")["metadata"]["annotations"] | {"hami.io/node-biren-register": cards("B-0")}
    mixed = served(annotations, {GPU: 10, "birentech.com/gpu": 10})
    main = container(gpus=1, limits={"birentech.com/gpu": 1})
    grants = {gpus("main", Share("n1-gpu0", 9, 0)), Grant("main", Role.APP, (Share("B-0", 1, 0),), "Biren")}
    written = handed(pod_of(main), mixed, *sorted(grants, key=lambda g: g.family, reverse=True)).annotations
    assert (written["hami.io/Biren-devices-allocated"], RECORD in written) == ("B-0,Biren,0,0:;", False)
    assert set(adopted(written, main).grants) == set(adopted({GRANT: written[GRANT]}, main).grants) == grants


@cases(
    ("work_list", "rewritten"),
    {
        "still to come": (";B,NVIDIA,700,0:;;", ";C,NVIDIA,700,0:;;"),
        "already consumed": (";;;;", ";;;;"),
    },
)
def test_a_refit_rewrites_one_container_and_keeps_a_finished_init_on_record(work_list, rewritten):
    annotations = {RECORD: "A,NVIDIA,500,5:;B,NVIDIA,700,0:;", WORK_LIST: work_list}
    fields = {"inits": [container("plain"), container("init", 1)], "status": exited("plain", "init")}
    bound = pod_of(ONE, annotations=annotations, nodeName="n1", **fields)
    new = Booking(node="n1", grants=(gpus("main", Share("C", 700, 0)),))
    changes = refit_annotations(bound, NODE, read_booking(bound), new)
    assert without_grant(changes) == {RECORD: "A,NVIDIA,500,5:;C,NVIDIA,700,0:;", WORK_LIST: rewritten}
    assert (
        adopted(changes, ONE, **fields).grants == adopted({GRANT: changes[GRANT]}, ONE, **fields).grants == new.grants
    )


def test_a_refit_needs_a_list_to_rewrite():
    bound = pod_of(ONE, annotations=grant(main=[("A", 1, 0)]), nodeName="n1")
    with pytest.raises(InvalidInput, match="no list of NVIDIA devices"):
        refit_annotations(
            bound, NODE, read_booking(bound), Booking(node="n1", grants=(gpus("main", Share("B", 1, 0)),))
        )
