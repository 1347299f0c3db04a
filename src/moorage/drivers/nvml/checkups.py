"""The faults that stand on one GPU."""

from collections.abc import Callable
from ctypes import byref

import pynvml

from moorage.drivers.nvml.calls import UNSUPPORTED, CallFailed, Handle, attempt, call, unless
from moorage.drivers.nvml.links import pci_address
from moorage.model.health import Checkup, Scope, Signal

_Faults = dict[str, str]  # Details, by code.

_LOST, _RESET, _REBOOT = "gpu-lost", "reset-required", "reboot-required"
_BY_ERROR = {pynvml.NVML_ERROR_GPU_IS_LOST: _LOST, pynvml.NVML_ERROR_RESET_REQUIRED: _RESET}
_BY_RECOVERY_ACTION = {
    1: (_RESET, "a reset"),
    2: (_REBOOT, "a reboot of the node"),
    3: (_RESET, "an end to peer-to-peer traffic"),
    4: (_RESET, "a drain and a reset"),
    5: (_REBOOT, "recovery of the IMEX domain"),
    6: (_REBOOT, "a bus reset"),
    7: (_REBOOT, "a reboot of the system"),
}
_SLOWDOWNS = {0x8: "hardware slowdown", 0x40: "heat", 0x80: "power brake"}
_NO_SUCH_LINK = (*UNSUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT)


class Patient:
    """A GPU that has answered at least once."""

    def __init__(self, id: str, handle: Handle) -> None:
        self.id, self.handle, self.address = id, handle, ""
        self._links_seen_up: set[int] = set()
        self._latest: dict[Callable[[Handle], _Faults], _Faults] = {}  # By probe.

    def answers_at(self, handle: Handle) -> None:
        self.handle = handle
        if not self.address and (info := attempt("nvmlDeviceGetPciInfo", handle)) is not None:
            self.address = pci_address(info)

    def note_links(self) -> None:
        links = range(pynvml.NVML_NVLINK_MAX_LINKS)
        self._links_seen_up.update(link for link in links if attempt("nvmlDeviceGetNvLinkState", self.handle, link))

    def checkup(self) -> Checkup:
        faults: _Faults = {}
        complete = True
        for probe in (_recovery_action, _rows, _pages, _sram, _ecc, self._links, _throttling):
            try:
                self._latest[probe] = probe(self.handle)
                faults |= self._latest[probe]
            except CallFailed as failure:
                complete = False
                faults = _told_by(failure) | faults
        return self._conclude(faults, complete, _processes(self.handle))

    def absence(self, certain: bool) -> Checkup:
        """For one that is not among those that answer. That is certain if every GPU that NVML lists does answer."""
        if certain:
            return self._conclude({_LOST: "the driver no longer lists it"}, False, None)
        try:
            call("nvmlDeviceGetUUID", self.handle)
        except CallFailed as failure:
            return self._conclude(_told_by(failure), False, None)
        return self.checkup()

    def _conclude(self, faults: _Faults, complete: bool, processes: tuple[int, ...] | None) -> Checkup:
        if not (faults or complete):
            return Checkup(device=self.id, processes=processes)
        # What a probe last found still stands while it fails: to leave that out would report a recovery.
        faults = {code: detail for found in self._latest.values() for code, detail in found.items()} | faults
        signals = tuple(Signal(device=self.id, code=code, detail=detail) for code, detail in sorted(faults.items()))
        return Checkup(device=self.id, standing={Scope.CHIP: signals}, processes=processes)

    def _links(self, handle: Handle) -> _Faults:
        down = []
        for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
            state = unless(_NO_SUCH_LINK, "nvmlDeviceGetNvLinkState", handle, link)
            if state:
                self._links_seen_up.add(link)
            elif state is not None and link in self._links_seen_up:
                down.append(f"link {link}")
        return {"nvlink-down": ", ".join(down)} if down else {}


def _told_by(failure: CallFailed) -> _Faults:
    return {_BY_ERROR[failure.code]: str(failure)} if failure.code in _BY_ERROR else {}


def _recovery_action(handle: Handle) -> _Faults:
    fields = unless(UNSUPPORTED, "nvmlDeviceGetFieldValues", handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    # A driver older than the field calls it an invalid argument.
    if fields is None or fields[0].nvmlReturn in (*UNSUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT):
        return {}
    if code := fields[0].nvmlReturn:
        failure = CallFailed(f"the recovery action cannot be read: {pynvml.NVMLError(code)}")
        failure.code = code
        raise failure
    if not (action := fields[0].value.uiVal):
        return {}
    fault, remedy = _BY_RECOVERY_ACTION.get(action, (_REBOOT, f"recovery action {action}"))
    return {fault: f"the driver asks for {remedy}"}


def _rows(handle: Handle) -> _Faults:
    *_, pending, failed = unless(UNSUPPORTED, "nvmlDeviceGetRemappedRows", handle) or (0, 0)
    return {code: "" for code, flag in (("row-remap-pending", pending), ("row-remap-failed", failed)) if flag}


def _pages(handle: Handle) -> _Faults:
    return {"retirement-pending": ""} if unless(UNSUPPORTED, "nvmlDeviceGetRetiredPagesPendingStatus", handle) else {}


def _sram(handle: Handle) -> _Faults:
    status = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    unless(UNSUPPORTED, "nvmlDeviceGetSramEccErrorStatus", handle, byref(status))
    return {"sram-threshold": ""} if status.bThresholdExceeded else {}


def _ecc(handle: Handle) -> _Faults:
    kind = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    count = unless(UNSUPPORTED, "nvmlDeviceGetTotalEccErrors", handle, *kind)
    return {"ecc-uncorrected": f"the volatile count is {count}"} if count else {}


def _throttling(handle: Handle) -> _Faults:
    reasons = unless(UNSUPPORTED, "nvmlDeviceGetCurrentClocksEventReasons", handle) or 0
    causes = ", ".join(cause for bit, cause in _SLOWDOWNS.items() if reasons & bit)
    return {"throttled": causes} if causes else {}


def _processes(handle: Handle) -> tuple[int, ...] | None:
    try:
        running = call("nvmlDeviceGetComputeRunningProcesses_v3", handle)
        # A GPU that cannot draw has no such processes, and MPS has a server in the first list.
        for kind in ("Graphics", "MPSCompute"):
            running += unless(UNSUPPORTED, f"nvmlDeviceGet{kind}RunningProcesses_v3", handle) or []
    except CallFailed:
        return None
    return tuple(sorted({process.pid for process in running}))
