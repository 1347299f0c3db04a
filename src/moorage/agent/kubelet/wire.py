"""The part of the kubelet's device plugin API that Moorage uses. The messages are built on import, from a table."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from moorage.agent.handoff.route import Promise
from moorage.agent.outfits import DeviceNode, Mount

VERSION = "v1beta1"
REGISTRATION = f"{VERSION}.Registration"
DEVICE_PLUGIN = f"{VERSION}.DevicePlugin"
KUBELET_SOCKET = "kubelet.sock"
HEALTHY, UNHEALTHY = "Healthy", "Unhealthy"

Message = Any

# Each field has its number and type, with * for a repeated one. On the wire a map is a list of pairs.
_MESSAGES: Mapping[str, Mapping[str, tuple[int, str]]] = {
    "Empty": {},
    "Options": {"pre_start_required": (1, "bool")},
    "RegisterRequest": {
        "version": (1, "string"),
        "endpoint": (2, "string"),
        "resource": (3, "string"),
        "options": (4, "Options"),
    },
    "Slot": {"id": (1, "string"), "health": (2, "string")},
    "SlotList": {"slots": (1, "*Slot")},
    "SlotIds": {"ids": (1, "*string")},
    "AllocateRequest": {"containers": (1, "*SlotIds")},
    "Pair": {"key": (1, "string"), "value": (2, "string")},
    "Mount": {"path": (1, "string"), "host_path": (2, "string"), "read_only": (3, "bool")},
    "Device": {"path": (1, "string"), "host_path": (2, "string"), "permissions": (3, "string")},
    "CdiDevice": {"name": (1, "string")},
    "Allocation": {"env": (1, "*Pair"), "mounts": (2, "*Mount"), "devices": (3, "*Device"), "cdi": (5, "*CdiDevice")},
    "AllocateResponse": {"containers": (1, "*Allocation")},
}


def _build() -> descriptor_pool.DescriptorPool:
    field = descriptor_pb2.FieldDescriptorProto
    scalars = {"bool": field.TYPE_BOOL, "string": field.TYPE_STRING}
    file = descriptor_pb2.FileDescriptorProto(name="deviceplugin.proto", package=VERSION, syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, spelling) in fields.items():
            kind = spelling.removeprefix("*")
            message.field.add(
                name=name,
                number=number,
                label=field.LABEL_OPTIONAL if kind == spelling else field.LABEL_REPEATED,
                type=scalars.get(kind, field.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".{VERSION}.{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build()


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{VERSION}.{name}"))


Empty = _message("Empty")
Options = _message("Options")
RegisterRequest = _message("RegisterRequest")
SlotList = _message("SlotList")
SlotIds = _message("SlotIds")
AllocateRequest = _message("AllocateRequest")
Allocation = _message("Allocation")
AllocateResponse = _message("AllocateResponse")


def serialize(message: Message) -> bytes:
    return bytes(message.SerializeToString())


def allocation_of(promise: Promise) -> Message:
    return Allocation(
        env=[{"key": key, "value": value} for key, value in promise.env.items()],
        mounts=[{"path": m.path, "host_path": m.host_path, "read_only": not m.writable} for m in promise.mounts],
        devices=[{"path": d.path, "host_path": d.host_path, "permissions": "rw"} for d in promise.devices],
        cdi=[{"name": name} for name in promise.cdi_names],
    )


def promise_of(allocation: Message) -> Promise:
    return Promise(
        env={pair.key: pair.value for pair in allocation.env},
        mounts=tuple(Mount(mount.path, mount.host_path, not mount.read_only) for mount in allocation.mounts),
        devices=tuple(DeviceNode(device.path, device.host_path) for device in allocation.devices),
        cdi_names=tuple(device.name for device in allocation.cdi),
    )
