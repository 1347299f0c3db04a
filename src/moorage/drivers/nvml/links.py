"""How GPUs are joined: within the node, and to other nodes."""

import uuid
from collections import Counter
from collections.abc import Sequence
from ctypes import byref
from itertools import combinations

import pynvml

from moorage.drivers.nvml.calls import Handle, attempt

_PER_NVLINK = 100
_BY_ANCESTOR = {
    pynvml.NVML_TOPOLOGY_SYSTEM: 10,
    pynvml.NVML_TOPOLOGY_NODE: 20,
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: 30,
    pynvml.NVML_TOPOLOGY_MULTIPLE: 40,
    pynvml.NVML_TOPOLOGY_SINGLE: 50,
    pynvml.NVML_TOPOLOGY_INTERNAL: 60,
}
SWITCH = "switch"


def pci_address(info: Handle) -> str:
    """As sysfs spells it."""
    return f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}.0"


def pair_scores(handles: Sequence[Handle], addresses: Sequence[str]) -> tuple[tuple[int, ...], ...]:
    """On HAMi's scale. A link that cannot be read adds nothing."""
    ends = [far_ends(handle) for handle in handles]
    scores = [[0] * len(handles) for _ in handles]
    for a, b in combinations(range(len(handles)), 2):
        ancestor = attempt("nvmlDeviceGetTopologyCommonAncestor", handles[a], handles[b])
        direct = min(ends[a][addresses[b]], ends[b][addresses[a]])
        switched = min(ends[a][SWITCH], ends[b][SWITCH])
        scores[a][b] = scores[b][a] = _BY_ANCESTOR.get(ancestor, 0) + _PER_NVLINK * (direct or switched)
    return tuple(map(tuple, scores))


def clique_of(handles: Sequence[Handle]) -> str:
    """Empty unless every GPU has joined the same one."""
    cliques = set(map(_clique, handles))
    return cliques.pop() if len(cliques) == 1 else ""


def far_ends(handle: Handle) -> Counter[str]:
    """How many active NVLinks lead to each PCI address, or to a switch."""
    ends: Counter[str] = Counter()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if not attempt("nvmlDeviceGetNvLinkState", handle, link):
            continue
        if attempt("nvmlDeviceGetNvLinkRemoteDeviceType", handle, link) == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            ends[SWITCH] += 1
        elif (info := attempt("nvmlDeviceGetNvLinkRemotePciInfo", handle, link)) is not None:
            ends[pci_address(info)] += 1
    return ends


def _clique(handle: Handle) -> str:
    info = pynvml.c_nvmlGpuFabricInfo_t()
    if attempt("nvmlDeviceGetGpuFabricInfo", handle, byref(info)) is None:
        return ""
    # In C the state is one byte, and the binding reads the padding with it.
    joined = info.state & 0xFF == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED and info.status == pynvml.NVML_SUCCESS
    cluster = uuid.UUID(bytes=bytes(info.clusterUuid))
    return f"{cluster}.{info.cliqueId}" if joined and cluster.int else ""
