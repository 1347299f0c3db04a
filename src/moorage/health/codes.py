"""The fault codes that Moorage knows without being told."""

from moorage.model.health import Level

# Moorage raises these two itself. No driver lists them.
HANG = "200001002"
UNCHECKED = "unchecked"

# A reset cannot cure these, and trying one may hang the machine.
NEVER_RESET = frozenset({"Xid-79", "Xid-54", "gpu-lost", "reboot-required"})

Table = dict[Level, dict[str, str]]


def _xids(meaning: str, *numbers: int) -> dict[str, str]:
    return {f"Xid-{number}": meaning for number in numbers}


COMMON: Table = {
    Level.RECORD: {
        **_xids("an application's error", 8, 11, 13, 31, 32, 68, 69),
        **_xids("a notice", 38, 43, 44, 93, 121, 137, 141),
        **_xids("clean-up after another error", 45),
        # What these call for arrives as row-remap-pending, reset-required or reboot-required.
        **_xids("a memory row was marked for remapping", 63),
        **_xids("an NVLink error", *range(144, 151)),
        **_xids("the recovery action changed", 154),
        HANG: "its processes make no progress",
    },
    Level.DEGRADED: {"Xid-92": "many corrected memory errors", "throttled": "slowed by heat or power"},
    Level.RESTART_REQUEST: {"Xid-94": "a memory error confined to one application"},
    Level.RESET_WHEN_IDLE: {
        "row-remap-pending": "a memory row awaits remapping",
        "retirement-pending": "a memory page awaits retirement",
        "nvlink-down": "an NVLink went down",
    },
    Level.RESET: {
        **_xids("an uncorrectable memory error", 48, 95, 140, 171, 172),
        **_xids("the GPU or its firmware stopped", 46, 62, 109, 110, 119, 120, 143, 158),
        **_xids("an NVLink failed", 74, 136, 155),
        **_xids("a resource was retired", 156),
        "ecc-uncorrected": "an uncorrectable memory error",
        "reset-required": "the driver asks for a reset",
    },
    Level.ISOLATE: {
        "Xid-54": "auxiliary power is missing",
        "Xid-64": "a memory row could not be remapped",
        "Xid-79": "fallen off the bus",
        "gpu-lost": "fallen off the bus",
        "reboot-required": "the driver asks for a reboot",
        "row-remap-failed": "a memory row could not be remapped",
        "sram-threshold": "too many SRAM errors",
        UNCHECKED: "unreadable since a reset",
    },
    Level.ISOLATE_WHEN_IDLE: {"unlisted": "unhealthy, though the driver names no code"},
}

ASCEND_CHIP: Table = {
    Level.RECORD: {
        "80E01809": "a memory scrub found errors",
        "80E00209": "the memory is hot",
        "80E21007": "too much current on the main supply",
        "819B8003": "HCCS is misconfigured",
        "8C2FA009": "the chip has started",
        "81078603": "the network link is down",
    },
    Level.DEGRADED: {
        "81078605": "the network port has lost lanes",
        "80E20207": "the chip is hot",
        "8C2FA001": "memory is nearly full",
    },
    Level.RESTART_REQUEST: {
        **dict.fromkeys(("80C98008", "80CB8008"), "an uncorrectable error in a core"),
        **dict.fromkeys(("80C98009", "80CB8009"), "a core's bus access failed"),
        **dict.fromkeys(("80C9800A", "80CB800A"), "a core timed out"),
    },
    Level.RESTART_WORKLOAD: {"80E01801": "an uncorrectable memory error", "8C204E00": "the task daemon is silent"},
    Level.RESET_WHEN_IDLE: dict.fromkeys(("8C084E00", "8C0A4E00"), "a daemon on the chip is silent"),
    Level.RESET: {
        "40F84E00": "the card has dropped",
        "80E18005": "a parity error in the memory controller",
        **dict.fromkeys(("80E18008", "80CD8008", "80DE1801"), "an uncorrectable memory error"),
        "80B98000": "the PCIe block failed",
        **dict.fromkeys(("80C98001", "80CB8001"), "a core would not reset"),
        **dict.fromkeys(("80FA4E00", "8C03A000"), "a service on the chip is silent"),
    },
    Level.ISOLATE: {
        "80E18402": "no spare memory rows are left",
        "80E0020B": "the memory is dangerously hot",
        "80E3A201": "voltage regulation failed",
        "80818C00": "results are imprecise",
    },
}

ASCEND_SWITCH: Table = {
    Level.RECORD: {"[0x08520003,na,L2,na]": "a port to the next switch is down"},
    Level.ISOLATE: {"[0x08520003,na,npu,na]": "a switch's port to a chip is down"},
}

MEANINGS = {
    code: meaning
    for table in (COMMON, ASCEND_CHIP, ASCEND_SWITCH)
    for codes in table.values()
    for code, meaning in codes.items()
}


def levels(table: Table) -> dict[str, Level]:
    return {code: level for level, codes in table.items() for code in codes}
