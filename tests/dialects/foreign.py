"""Nodes and pods as other device plugins and schedulers leave them. The devices are simulated."""

import json
from datetime import UTC, datetime

from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.handover import handover, outline_of
from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_booking, read_request
from moorage.model.requests import Booking
from tests.support.manifests import GPU, as_node, as_pod, pod

NOW = datetime(2026, 3, 4, 5, 6, 7, 250000, UTC)
REGISTER = "hami.io/node-nvidia-register"
RECORD, WORK_LIST = "hami.io/vgpu-devices-allocated", "hami.io/vgpu-devices-to-allocate"
MIG = "hami.io/vgpu-mig-allocations"
MIG_PROFILES = [
    {"name": name, "memoryMB": mib, "core": core, "sliceCount": size}
    | {"placements": [{"start": start, "size": size} for start in starts]}
    for name, mib, core, size, starts in (("2g.10gb", 9984, 29, 2, (4, 0, 2)), ("1g.5gb", 4864, 15, 1, range(7)))
]


def cards(*ids, **fields):
    """A JSON register, which leaves out whatever is 0."""
    usual = {"count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA Z1", "mode": "hami-core", "health": True}
    listed = ({"id": id, "index": index} | usual | fields for index, id in enumerate(ids))
    return json.dumps([{key: value for key, value in card.items() if value} for card in listed])


def node_object(annotations, allocatable=None, name="n1"):
    counts = {resource: str(count) for resource, count in ({GPU: 10} if allocatable is None else allocatable).items()}
    status = {"allocatable": {"pods": "100"} | counts}
    return as_node({"metadata": {"name": name, "annotations": annotations}, "status": status})


def served(annotations, allocatable=None, name="n1", catalog=DEFAULT_CATALOG):
    return read_node(node_object(annotations, allocatable, name), catalog=catalog)


def ascend_node(word, register, **annotations):
    return served({f"hami.io/node-register-{word}": register} | annotations, {f"huawei.com/{word}": 16})


def pod_of(*containers, inits=(), annotations=None, **fields):
    return as_pod(pod("p", containers=list(containers), initContainers=list(inits), annotations=annotations, **fields))


def ask_of(main, annotations=None, catalog=DEFAULT_CATALOG):
    (ask,) = read_request(pod_of(main, annotations=annotations), catalog).asks
    return ask


def adopted(annotations, *containers, **fields):
    return read_booking(pod_of(*containers, annotations=annotations, nodeName="n1", **fields))


def held(booking):
    return {g.container: [(s.device, s.memory_mib, s.cores) for s in g.shares] for g in booking.grants}


def handed(waiting, node, *grants):
    return handover(outline_of(waiting), node, Booking(node=node.name, grants=grants), NOW)
