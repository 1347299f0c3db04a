"""The faults that stand on one GPU."""

import uuid
from ctypes import byref

import pynvml

from moorage.drivers.nvml.baselines import Baseline
from moorage.drivers.nvml.calls import UNSUPPORTED, CallFailed, Handle, attempt, call, unless
from moorage.drivers.nvml.instances import in_mig_mode
from moorage.drivers.nvml.links import pci_address
from moorage.model.health import Change, Checkup, Scope, Signal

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

    def __init__(self, id: str, handle: Handle, baseline: Baseline) -> None:
        self.id, self.handle, self.address = id, handle, ""
        self._baseline = baseline
        self._occurred: list[Signal] = []  # Since the last checkup.

    def answers_at(self, handle: Handle) -> None:
        self.handle = handle
        if not self.address and (info := attempt("nvmlDeviceGetPciInfo", handle)) is not None:
            self.address = pci_address(info)

    def note_links(self) -> None:
        for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
            if attempt("nvmlDeviceGetNvLinkState", self.handle, link):
                self._baseline.links_seen_up.add(link)

    def checkup(self) -> Checkup:
        faults: _Faults = {}
        complete = True
        for probe in (self._recovery, _rows, _pages, _sram, self._links, _throttling):
            try:
                faults |= probe(self.handle)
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
        missed, self._occurred = tuple(self._occurred), []
        signals = tuple(Signal(device=self.id, code=code, detail=detail) for code, detail in sorted(faults.items()))
        return Checkup(
            device=self.id,
            standing={Scope.CHIP: signals} if faults or complete else {},
            partial=frozenset({Scope.CHIP} if faults and not complete else ()),
            missed=missed,
            processes=processes,
        )

    def _recovery(self, handle: Handle) -> _Faults:
        """The ECC count includes errors that were contained, so it serves only where the driver names no action."""
        if (faults := _recovery_action(handle)) is not None:
            return faults
        kind = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
        count = unless(UNSUPPORTED, "nvmlDeviceGetTotalEccErrors", handle, *kind)
        before, self._baseline.ecc_count = self._baseline.ecc_count, count
        if before is not None and count is not None and count > before:
            # The count starts again at a reset, so it would not do as a serial.
            detail, serial = f"the volatile count rose from {before} to {count}", uuid.uuid4().hex
            self._occurred.append(
                Signal(device=self.id, code="ecc-uncorrected", change=Change.ONCE, detail=detail, serial=serial)
            )
        return {}

    def _links(self, handle: Handle) -> _Faults:
        seen_up, links = self._baseline.links_seen_up, range(pynvml.NVML_NVLINK_MAX_LINKS)
        up = {link for link in links if unless(_NO_SUCH_LINK, "nvmlDeviceGetNvLinkState", handle, link)}
        seen_up |= up
        if seen_up != up and in_mig_mode(handle):  # That mode may turn links off.
            seen_up &= up
        down = ", ".join(f"link {link}" for link in sorted(seen_up - up))
        return {"nvlink-down": down} if down else {}


def _told_by(failure: CallFailed) -> _Faults:
    return {_BY_ERROR[failure.code]: str(failure)} if failure.code in _BY_ERROR else {}


def _recovery_action(handle: Handle) -> _Faults | None:
    """None if the driver has no such thing."""
    fields = unless(UNSUPPORTED, "nvmlDeviceGetFieldValues", handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    # A driver older than the field calls it an invalid argument.
    if fields is None or fields[0].nvmlReturn in (*UNSUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT):
        return None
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
