"""The launcher cannot import the model's types, so these tests hold its JSON to them."""

import dataclasses
import json

import msgspec
import pytest

from moorage.launch import protocol
from moorage.launch.errors import NoAnswer
from moorage.model import orders

BARE = orders.Start(run="r", generation=2, node_rank=3, address="::1", processes=(orders.Process(),))
PROCESS = orders.Process(
    arguments=("-x",), environment={"A": "b"}, device_variables={"D": (1, 0)}, probe_port=80, probe_path="/health"
)
FULL = msgspec.structs.replace(BARE, processes=(PROCESS,), rank_table=True)


@pytest.mark.parametrize("activity", orders.Activity)
def test_a_report_is_the_models(activity):
    ours = protocol.Report(protocol.Activity(activity.value), "r", "d", "k")
    theirs = orders.Report(
        launcher="l", sequence=4, activity=activity, run="r", detail="d", claims_master=True, known="k"
    )
    written = protocol.write_report(ours, launcher="l", sequence=4, claims_master=True)
    assert json.loads(written) == msgspec.to_builtins(theirs)


@pytest.mark.parametrize("action", orders.Action)
@pytest.mark.parametrize("start", [None, BARE, FULL], ids=["none", "bare", "full"])
def test_every_field_of_the_models_order_is_read(action, start):
    def fields(value):
        if isinstance(value, msgspec.Struct):
            return {name: fields(one) for name, one in msgspec.structs.asdict(value).items() if name != "version"}
        return tuple(map(fields, value)) if isinstance(value, tuple) else value

    sent = orders.Order(action=action, tag="t", message="m", start=start, success=True, hold_seconds=2.5)
    read = protocol.read_order(msgspec.json.encode(sent))
    assert dataclasses.asdict(read) | {"action": read.action.value} == fields(sent)


@pytest.mark.parametrize(
    "changes",
    [{"action": "dance"}, {"tag": 1}, {"holdSeconds": -1}, {"success": "no"}, {"start": {}}, {"start": []}],
    ids=json.dumps,
)
def test_a_malformed_order_is_no_answer_but_a_new_field_is_ignored(changes):
    order = {"action": "wait", "tag": "t", "novelty": 1}
    assert protocol.read_order(json.dumps(order).encode()) == protocol.Order(protocol.Action.WAIT, "t")
    with pytest.raises(NoAnswer):
        protocol.read_order(json.dumps(order | changes).encode())
