"""libdcmi's structs, naturally aligned."""

from ctypes import Structure, c_char, c_float, c_int, c_uint8, c_uint16, c_uint32, c_uint64, sizeof

MAX_VNPUS = 32


def _each(ctype: type, names: str) -> tuple[tuple[str, type], ...]:
    return tuple((name, ctype) for name in names.split())


class ChipInfo(Structure):
    _fields_ = (*_each(c_char * 32, "chip_type chip_name chip_version"), ("ai_cores", c_uint32))


class ChipInfoV2(ChipInfo):
    _fields_ = (("npu_name", c_char * 32),)


class BoardInfo(Structure):
    _fields_ = _each(c_uint32, "board_id pcb_id bom_id slot_id")


class HbmInfo(Structure):
    _fields_ = (
        ("size_mib", c_uint64),
        ("frequency", c_uint32),
        ("used_mib", c_uint64),
        ("celsius", c_int),
        ("bandwidth_use", c_uint32),
    )


class MemoryInfo(Structure):
    _fields_ = (
        *_each(c_uint64, "size_mib available_mib"),
        ("frequency", c_uint32),
        *_each(c_uint64, "huge_page_size huge_pages free_huge_pages"),
        ("utilisation", c_uint32),
        ("reserved", c_uint8 * 60),
    )


class PcieInfo(Structure):
    _fields_ = (
        *_each(c_uint32, "vendor subvendor product subproduct"),
        ("domain", c_int),
        *_each(c_uint32, "bus device function"),
        ("reserved", c_uint8 * 32),
    )


class DieId(Structure):
    _fields_ = (("words", c_uint32 * 5),)


class IpAddress(Structure):
    _fields_ = (("octets", c_uint8 * 16), ("type", c_int))


class SuperPodInfo(Structure):
    _fields_ = (
        *_each(c_uint32, "super_device_id size super_pod_id server_id chassis_id type"),
        ("reserved", c_uint32 * 6),
    )


class ProcessMemory(Structure):
    _fields_ = (("pid", c_int), ("bytes", c_uint64))


class Utilisations(Structure):
    _fields_ = (*_each(c_uint32, "cube vector ai_core overall"), ("reserved", c_uint32 * 8))


class EventFilter(Structure):
    _fields_ = (
        ("flags", c_uint64),
        ("event_id", c_uint32),
        *_each(c_uint8, "severity node_type"),
        ("reserved", c_uint8 * 32),
    )


class FaultEvent(Structure):
    _fields_ = (
        ("event_id", c_uint32),
        ("logic_id", c_uint16),
        *_each(c_uint8, "node_type node_id sub_node_type sub_node_id severity assertion"),
        *_each(c_int, "event_serial notify_serial"),
        ("raised_time", c_uint64),
        ("name", c_char * 256),
        ("info", c_char * 32),
        ("reserved", c_uint8 * 32),
    )


class Event(Structure):
    _fields_ = (("type", c_int), ("fault", FaultEvent))


class SwitchFilter(Structure):
    _fields_ = (*_each(c_uint32, "flags type event_id"), ("severity", c_uint8), ("chip", c_uint32))


class SwitchEvent(Structure):
    _fields_ = (
        *_each(c_uint32, "type subtype"),
        *_each(c_uint16, "peer_kind peer_id chip port"),
        *_each(c_uint8, "severity assertion"),
        ("reserved", c_uint8 * 6),
        *_each(c_uint32, "event_serial notify_serial"),
        ("raised_time", c_uint64),
        ("parameters", c_uint8 * 40),
        ("info", c_char * 32),
    )


class VnpuRequest(Structure):
    _fields_ = (*_each(c_uint32, "vnpu_id group"), ("template", c_char * 32), ("reserved", c_uint8 * 64))


class VnpuCreated(Structure):
    _fields_ = (*_each(c_uint32, "vnpu_id bus device function group"), ("reserved", c_uint8 * 32))


class BaseResource(Structure):
    _fields_ = (
        *_each(c_uint64, "token token_max task_timeout"),
        ("group", c_uint32),
        ("vip_mode", c_uint8),
        ("reserved", c_uint8 * 31),
    )


class ComputingResource(Structure):
    _fields_ = (
        *_each(c_float, "ai_cores vector_cores"),
        *_each(c_uint16, "dsa rtsq acsq cdqm c_core ffts sdma pcie_dma"),
        ("memory_mib", c_uint64),
        *_each(c_uint32, "event_id notify_id stream_id model_id"),
        *_each(c_uint16, "topic_ai_cpus host_control_cpus host_ai_cpus ai_cpus topic_control_slots"),
        ("vnpu_utilisation", c_uint32),
        *_each(c_uint64, "vnpu_memory vnpu_free_memory"),
        ("reserved", c_uint8 * 12),
    )


class MediaResource(Structure):
    _fields_ = (*_each(c_float, "jpegd jpege vpc vdec pngd venc"), ("reserved", c_uint8 * 32))


_RESOURCES = (("base", BaseResource), ("computing", ComputingResource), ("media", MediaResource))


class TotalResource(Structure):
    _fields_ = (
        ("vnpu_count", c_uint32),
        ("vnpu_ids", c_uint32 * MAX_VNPUS),
        *_each(c_uint32, "group_count group_bitmap"),
        *_RESOURCES,
    )


class FreeResource(Structure):
    _fields_ = (*_each(c_uint32, "group_count group_bitmap"), *_RESOURCES)


class VnpuInfo(Structure):
    _fields_ = (
        ("template", c_char * 16),
        *_each(c_uint32, "status in_container function group"),
        ("container_id", c_uint64),
        *_RESOURCES,
    )


class VnpuQuery(Structure):
    _fields_ = (("vnpu_id", c_uint32), ("info", VnpuInfo))


# As the library has them on 64-bit Linux. It writes whole structs, so a smaller one here would corrupt memory.
SIZES: dict[type[Structure], int] = {
    ChipInfo: 100,
    ChipInfoV2: 132,
    BoardInfo: 16,
    HbmInfo: 32,
    MemoryInfo: 112,
    PcieInfo: 64,
    DieId: 20,
    IpAddress: 20,
    SuperPodInfo: 48,
    ProcessMemory: 16,
    Utilisations: 48,
    EventFilter: 48,
    FaultEvent: 352,
    Event: 360,
    SwitchFilter: 20,
    SwitchEvent: 112,
    VnpuRequest: 104,
    VnpuCreated: 52,
    BaseResource: 64,
    ComputingResource: 96,
    MediaResource: 56,
    TotalResource: 360,
    FreeResource: 224,
    VnpuQuery: 264,
}


def misfits() -> list[str]:
    """The structs that this machine lays out at another size."""
    return [layout.__name__ for layout, size in SIZES.items() if sizeof(layout) != size]
