"""The fake kubelet shares the plugin's messages, so these hold them to bytes that are spelled out."""

import base64
import json
import subprocess
import sys

import pytest

from moorage.agent.handoff.route import Promise
from moorage.agent.kubelet import wire
from moorage.agent.kubelet.checkpoint import read_checkpoint
from moorage.agent.outfits import DeviceNode, Mount
from moorage.model.errors import InvalidInput

TICKET = "0123456789abcdef" * 2


def part(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def answer(ticket):
    return base64.b64encode(part(1, part(1, b"MOORAGE_TICKET_NVIDIA_COM_GPU") + part(2, ticket.encode()))).decode()


def checkpoint(**changes):
    entry = {
        "PodUID": "uid",
        "ContainerName": "main",
        "ResourceName": "nvidia.com/gpu",
        "DeviceIDs": {"0": ["slot-1"], "-1": ["slot-0"]},
        "AllocResp": answer(TICKET),
    }
    return json.dumps({"Data": {"PodDeviceEntries": [entry | changes], "RegisteredDevices": {}}, "Checksum": 7})


def read(tmp_path, text):
    (tmp_path / "checkpoint").write_bytes(text.encode("latin-1"))
    return read_checkpoint(tmp_path / "checkpoint")


def test_messages_have_the_kubelets_field_numbers():
    request = wire.RegisterRequest(version="v", endpoint="e", resource="r", options={"pre_start_required": True})
    assert wire.serialize(request) == part(1, b"v") + part(2, b"e") + part(3, b"r") + part(4, b"\x08\x01")
    assert wire.serialize(wire.SlotList(slots=[{"id": "i", "health": "h"}])) == part(1, part(1, b"i") + part(2, b"h"))
    assert wire.AllocateRequest.FromString(part(1, part(1, b"a") + part(1, b"b"))).containers[0].ids == ["a", "b"]
    promise = Promise(env={"K": "V"}, mounts=(Mount("c", "h"),), devices=(DeviceNode("d", "g"),), cdi_names=("n",))
    expected = (
        part(1, part(1, b"K") + part(2, b"V"))
        + part(2, part(1, b"c") + part(2, b"h") + b"\x18\x01")
        + part(3, part(1, b"d") + part(2, b"g") + part(3, b"rw"))
        + part(5, part(1, b"n"))
    )
    assert wire.serialize(wire.AllocateResponse(containers=[wire.allocation_of(promise)])) == part(1, expected)
    assert wire.promise_of(wire.Allocation.FromString(expected)) == promise


def test_slots_are_gathered_from_every_numa_node_and_new_fields_are_ignored(tmp_path):
    (entry,) = read(tmp_path, checkpoint(Later=1))
    assert (entry.pod_uid, entry.container, entry.slots, entry.ticket) == ("uid", "main", {"slot-0", "slot-1"}, TICKET)


@pytest.mark.parametrize("given", [None, "", "////", answer("../" * 9), answer(TICKET + "\n"), answer(TICKET.upper())])
def test_an_answer_without_a_well_formed_ticket_has_none(tmp_path, given):
    assert read(tmp_path, checkpoint(AllocResp=given))[0].ticket is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "truncated"),
        (checkpoint()[:-20], "truncated"),
        ('{"PodDeviceEntries": []}', "Data"),
        (checkpoint(DeviceIDs=["slot-0"]), "DeviceIDs"),
        (checkpoint(PodUID=""), "PodUID"),
        (checkpoint(AllocResp="?"), "base64"),
        (checkpoint().replace("main", "m\xe4in"), "(?:utf|UTF)-8"),
    ],
)
def test_other_shapes_are_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InvalidInput, match=f"unknown shape.*{cause}"):
        read(tmp_path, text)


def test_the_plugins_do_not_load_numpy():
    code = "import sys, moorage.agent.kubelet.plugins; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
