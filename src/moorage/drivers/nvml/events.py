"""NVML's events, as signals."""

import ctypes
import threading
from collections.abc import Callable, Sequence

import pynvml

from moorage.drivers.nvml.calls import CallFailed, Handle, attempt, call
from moorage.drivers.nvml.checkups import Patient
from moorage.drivers.nvml.kernel_log import KernelLog
from moorage.drivers.protocol import DriverError
from moorage.model.health import Change, Signal

# A corrected error harms nothing, and too many of them are an Xid.
_WANTED = pynvml.nvmlEventTypeXidCriticalError | pynvml.nvmlEventTypeDoubleBitEccError
_WAIT_MILLISECONDS = 500
_PAUSE_SECONDS = 0.2


class Watcher:
    """Making one subscribes. A GPU that refuses is left to checkups."""

    def __init__(self, patients: Sequence[Patient], log: KernelLog, tell: Callable[[Signal], None]) -> None:
        self._log, self._tell = log, tell
        self._stopping = threading.Event()
        self._patients: dict[int | None, Patient] = {}  # By handle, since a lost GPU cannot be asked who it is.
        self._events = call("nvmlEventSetCreate")
        log.expect_events()
        refusal = "no GPU answers"
        for patient in patients:
            try:
                if not (kinds := _WANTED & call("nvmlDeviceGetSupportedEventTypes", patient.handle)):
                    raise DriverError("it has no Xid or ECC events")
                call("nvmlDeviceRegisterEvents", patient.handle, kinds, self._events)
                self._patients[_pointer(patient.handle)] = patient
            except DriverError as error:
                refusal = f"GPU {patient.id}: {error}"
        if not self._patients:
            attempt("nvmlEventSetFree", self._events)
            raise DriverError(f"no GPU's events can be watched ({refusal})")
        self._thread = threading.Thread(target=self._run, name="nvml-events", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        attempt("nvmlEventSetFree", self._events)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                event = call("nvmlEventSetWait_v2", self._events, _WAIT_MILLISECONDS)
            except CallFailed as failure:
                # The error names no GPU. If one is lost, its checkup says which.
                if failure.code != pynvml.NVML_ERROR_TIMEOUT:
                    self._stopping.wait(_PAUSE_SECONDS)
                continue
            if (patient := self._patients.get(_pointer(event.device))) is None:
                continue
            if event.eventType & pynvml.nvmlEventTypeXidCriticalError:
                self._tell(self._log.event(patient.id, patient.address, event.eventData))
            elif event.eventType & pynvml.nvmlEventTypeDoubleBitEccError:
                # Not Xid-48, which has an event of its own and would be counted twice.
                self._tell(Signal(device=patient.id, code="ecc-uncorrected", change=Change.ONCE))


def _pointer(handle: Handle) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
