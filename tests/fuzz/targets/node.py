"""What an agent and its drivers read on their node."""

import base64
import os
import subprocess
from pathlib import Path
from unittest import mock

import msgspec
import yaml

from moorage.agent.ascend.settings import AscendSettings, custom_names
from moorage.agent.handoff.route import Promise
from moorage.agent.kubelet import wire
from moorage.agent.kubelet.checkpoint import read_checkpoint
from moorage.agent.nvidia.toolkit import read_spec, without_hooks
from moorage.agent.settings import load_settings
from moorage.agent.state import StateFile
from moorage.dialects import settings
from moorage.drivers.dcmi.hccn import HccnTool
from moorage.drivers.nvml.baselines import Baselines
from moorage.drivers.nvml.kernel_log import KernelLog
from moorage.drivers.protocol import Found
from moorage.drivers.simulated import Description, survey_of
from moorage.drivers.simulated_faults import checkups_of, signal_of
from moorage.health.node import HealthState, NodeHealth
from moorage.health.policy import BUILT_IN
from moorage.model.errors import InvalidInput, MoorageError
from moorage.model.health import Signal
from tests.fuzz.mutations import YAML_FRAGMENTS, as_text
from tests.fuzz.target import LONGEST_ERROR, Target, saved
from tests.fuzz.targets.records import exercise


def _checkpoint(data):
    with saved(data) as path:
        assert all(entry.ticket is None or entry.ticket.isalnum() for entry in read_checkpoint(path))


def _settings(data):
    with saved(data) as path:
        sharing = load_settings(path, "n", {"pool": "a"}).sharing_of(Found(id="a", index=0, model="Z1", memory_mib=9))
    assert sharing is None or (sharing.slots > 0 and sharing.memory_scaling > 0)


def _custom_names(data):
    with saved(data) as path:
        custom_names(AscendSettings(custom_names_file=str(path)))


def _cdi(name):
    def use(data):
        with saved(data, name) as path:
            if outfit := read_spec(path):
                msgspec.json.encode(without_hooks(outfit))

    return use


def _state(data):
    with saved(data) as path:
        file = StateFile(path, HealthState)
        if (state := file.load()) is None:
            assert path.with_suffix(".garbled").read_bytes() == data
            raise InvalidInput("put aside")
    exercise(NodeHealth(state, BUILT_IN, "boot", 1.7e9))


def _baselines(data):
    with saved(data) as path, saved(b"boot") as boot:
        Baselines(path, boot).save()


def _machine(data):
    """Not through the driver, whose file can tell it to hang or to kill its process."""
    description = settings.typed(settings.load(data, "machine.yaml"), Description)
    survey = survey_of(description, "n")
    signals = [signal_of(fault, survey) for fault in description.faults]
    node = NodeHealth(None, BUILT_IN, "boot", 0)
    node.checkup(checkups_of(signals, survey, description.lost), 0)
    msgspec.json.encode((survey, node.report()))


def _kernel_log(data):
    with saved(data) as path, saved(b"boot") as boot:
        log = KernelLog(path, boot)
        signals = log.missed("a", "0000:3b:00.0")
        os.close(log._descriptor)  # It keeps this for the life of its process.
    assert all(len(msgspec.json.encode(signal)) < LONGEST_ERROR for signal in signals)


def _hccn(data):
    tool = HccnTool(Path("libdcmi.so"), lambda: 0)
    tool.begin_round()
    with mock.patch("subprocess.run", return_value=subprocess.CompletedProcess((), 0, data)):
        assert tool.link_is_up(0) in (True, False, None)
        assert (tool.packets(0) or 0) >= 0


def _stored_health():
    node = NodeHealth(None, BUILT_IN, "boot", 1.7e9)
    node.set_devices({"a": "", "b": ""}, (), 1.7e9)
    for code in ("Xid-48", "Xid-48", "Xid-79"):
        node.signal(Signal(device="a", code=code, severity=3), 1.7e9)
    return {"version": 1, "content": msgspec.to_builtins(node.state())}


_ANSWER = wire.serialize(wire.allocation_of(Promise(env={"MOORAGE_TICKET_NVIDIA_COM_GPU": "a" * 32})))
_ENTRY = {"PodUID": "u", "ContainerName": "c", "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"-1": ["slot-0"]}}
_CHECKPOINT = {"Data": {"PodDeviceEntries": [_ENTRY | {"AllocResp": base64.b64encode(_ANSWER).decode()}]}}
_SETTINGS = {
    "slots": 10,
    "devices": [{"match": [0, "Z1"], "memoryScaling": 1.5}],
    "resources": {"nvidia.com/gpu": "example.com/gpu"},
    "health": {"reset": True, "policyConfigMap": "a/b"},
    "ascend": {"sharing": "plain", "plainShares": 2, "mounts": ["/a"]},
    "nodes": [{"labels": {"pool": "a"}, "names": ["n"], "devices": [{"match": [1]}], "health": {"reset": False}}],
}
_NAME = {"ResourceType": "Ascend910", "DevicePublicType": "example.com/npu", "DevicePublicNamePre": "npu-"}
_CDI = yaml.safe_load("""
kind: nvidia.com/gpu
containerEdits:
  env: [A=b]
  deviceNodes: [{path: /dev/nvidiactl}]
  mounts: [{hostPath: /lib/libcuda.so.1.2, containerPath: /lib/libcuda.so.1.2, options: [ro]}]
  hooks: [{hookName: createContainer, path: /bin/hook, args: ["--link=libcuda.so.1::/lib/libcuda.so"]}]
""")
_FAULTS = [{"device": 0, "code": "Xid-79", "severity": 3, "once": True}, {"code": "c", "scope": "switch"}]
_FOUND = [{"id": id, "index": index, "model": "Z1", "memoryMib": 9} for index, id in enumerate("ab")]
_MACHINES = (
    {"machine": "h100", "rack": 2, "faults": _FAULTS},
    {"survey": {"vendor": "nvidia", "devices": _FOUND, "links": [[0, 1], [1, 0]]}, "lost": [1], "faults": _FAULTS},
)
_XID = "4,812,99,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=5, GPU has fallen off the bus.\n"

TARGETS = {
    "checkpoint": Target(_checkpoint, (_CHECKPOINT,)),
    "agent-settings": Target(_settings, (_SETTINGS,), fragments=YAML_FRAGMENTS),
    "ascend-names": Target(_custom_names, ([_NAME],)),
    "cdi-yaml": Target(_cdi("nvidia.yaml"), (_CDI,), fragments=YAML_FRAGMENTS),
    "cdi-json": Target(_cdi("nvidia.json"), (_CDI,)),
    "agent-state": Target(_state, (_stored_health(),)),
    "link-baselines": Target(_baselines, ({"boot": "boot", "gpus": {"a": {"links_seen_up": [0], "ecc_count": 1}}},)),
    "simulated-machine": Target(_machine, _MACHINES, MoorageError, fragments=YAML_FRAGMENTS),
    "kernel-log": Target(_kernel_log, (_XID,), write=as_text),
    "hccn-output": Target(_hccn, ("roce_tx_all_pkt_num:5\nroce_rx_all_pkt_num:7\nlink status: UP",), write=as_text),
}
