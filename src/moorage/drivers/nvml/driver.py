"""The driver and medic protocols over NVML."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pynvml
from msgspec import Struct
from msgspec.structs import replace

from moorage.drivers.nvml.baselines import Baselines
from moorage.drivers.nvml.calls import CallFailed, Handle, answering, attempt, call, unless
from moorage.drivers.nvml.checkups import Patient
from moorage.drivers.nvml.events import Watcher
from moorage.drivers.nvml.instances import MigCard, in_mig_mode
from moorage.drivers.nvml.kernel_log import KernelLog
from moorage.drivers.nvml.links import clique_of, pair_scores, pci_address
from moorage.drivers.nvml.reset import check_group, reset_gpus, reset_groups
from moorage.drivers.protocol import DriverError, DriverMissing, Found, Instance, ProcessUse, Reading, Survey
from moorage.model.health import Checkup, Signal
from moorage.model.partitions import Partition

_MIB = 2**20
_ABSENT = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_PROCESS_LISTS = tuple(f"nvmlDeviceGet{kind}RunningProcesses_v3" for kind in ("Compute", "Graphics", "MPSCompute"))


class _Card(Struct, frozen=True):
    handle: Handle
    address: str
    found: Found
    instances: list[Instance]


class NvmlDriver:
    def __init__(
        self,
        sysfs: Path = Path("/sys"),
        proc: Path = Path("/proc"),
        kernel_log: Path = Path("/dev/kmsg"),
        nvidia_smi: Path = Path("nvidia-smi"),
        reset_seconds: float = 180,
        baselines: Path | None = None,
    ) -> None:
        self._sysfs, self._proc = sysfs, proc
        self._nvidia_smi, self._reset_seconds = nvidia_smi, reset_seconds
        boot_id = proc / "sys/kernel/random/boot_id"
        self._log, self._baselines = KernelLog(kernel_log, boot_id), Baselines(baselines, boot_id)
        self._patients: dict[str, Patient] = {}
        self._watchers: list[Watcher] = []
        self._sampled_until: dict[str, int] = {}  # By GPU, in NVML's microseconds.
        try:
            call("nvmlInit")
        except CallFailed as failure:
            if failure.code in _ABSENT:
                raise DriverMissing(f"NVIDIA's driver (libnvidia-ml.so.1) is not available: {failure}") from None
            raise

    def survey(self) -> Survey:
        cards, problems = [], []
        for position in range(call("nvmlDeviceGetCount")):
            name = f"number {position}"
            try:
                handle = call("nvmlDeviceGetHandleByIndex", position)
                name = call("nvmlDeviceGetUUID", handle)
                self._patient(name, handle).note_links()
                cards.append(self._card(handle, name))
            except DriverError as error:
                problems.append(f"GPU {name} does not answer: {error}")
        self._baselines.save()
        cards.sort(key=lambda card: card.found.index)
        handles, addresses = [card.handle for card in cards], [card.address for card in cards]
        groups = reset_groups([card.found.id for card in cards], handles, addresses, self._proc)
        return Survey(
            vendor="nvidia",
            driver_version=attempt("nvmlSystemGetDriverVersion") or "",
            devices=tuple(replace(card.found, reset_group=group) for card, group in zip(cards, groups, strict=True)),
            problems=tuple(problems),
            links=pair_scores(handles, addresses),
            instances=tuple(instance for card in cards for instance in card.instances),
            clique=clique_of(handles),
        )

    def readings(self) -> tuple[Reading, ...]:
        return tuple(self._reading(handle, id) for id, handle in answering().items())

    def create(self, device: str, partition: Partition) -> Instance:
        if (card := self._mig_card(device)) is None:
            raise DriverError(f"GPU {device} is not in MIG mode")
        return card.create(partition)

    def destroy(self, instance: Instance) -> None:
        if card := self._mig_card(instance.device):
            card.destroy(instance)

    def separate_dies(self, separate: bool) -> None:
        """A GPU's dies are never apart."""

    def checkups(self) -> tuple[Checkup, ...]:
        try:
            present = answering()
            all_answer = len(present) == call("nvmlDeviceGetCount")
        except CallFailed:
            if not self._patients:
                raise
            present, all_answer = {}, False
        for id, handle in present.items():
            self._patient(id, handle)
        checkups = []
        for id, patient in sorted(self._patients.items()):
            checkup = patient.checkup() if id in present else patient.absence(certain=all_answer)
            checkups.append(replace(checkup, missed=checkup.missed + self._log.missed(id, patient.address)))
        self._baselines.save()
        return tuple(checkups)

    def watch(self, tell: Callable[[Signal], None]) -> None:
        patients = [self._patient(id, handle) for id, handle in answering().items()]
        self._watchers.append(Watcher(patients, self._log, tell))

    def reset(self, devices: Sequence[str], faulty: str) -> None:
        check_group(devices, faulty)
        while self._watchers:
            self._watchers.pop().stop()
        self._patients.clear()  # Their handles end with NVML's session.
        reset_gpus(self._nvidia_smi, devices, self._reset_seconds)

    def _patient(self, id: str, handle: Handle) -> Patient:
        patient = self._patients.setdefault(id, Patient(id, handle, self._baselines.of(id)))
        patient.answers_at(handle)
        return patient

    def _card(self, handle: Handle, id: str) -> _Card:
        minor = call("nvmlDeviceGetMinorNumber", handle)
        address = pci_address(call("nvmlDeviceGetPciInfo", handle))
        if not (memory_mib := call("nvmlDeviceGetMemoryInfo", handle).total // _MIB):
            raise DriverError("it reports no memory")
        mig = MigCard(handle, id, minor, self._proc) if in_mig_mode(handle) else None
        found = Found(
            id=id,
            index=minor,
            model=call("nvmlDeviceGetName", handle),
            memory_mib=memory_mib,
            numa=self._numa(address),
            partitioning=mig.partitioning() if mig else None,
        )
        return _Card(handle, address, found, mig.instances() if mig else [])

    def _numa(self, address: str) -> int:
        try:
            return max(0, int((self._sysfs / "bus/pci/devices" / address / "numa_node").read_text()))
        except (OSError, ValueError):
            return 0

    def _mig_card(self, id: str) -> MigCard | None:
        if (handle := answering().get(id)) is None:
            raise DriverError(f"GPU {id} is not on this node, or does not answer")
        if not in_mig_mode(handle):
            return None
        return MigCard(handle, id, call("nvmlDeviceGetMinorNumber", handle), self._proc)

    def _reading(self, handle: Handle, id: str) -> Reading:
        memory, rates = attempt("nvmlDeviceGetMemoryInfo", handle), attempt("nvmlDeviceGetUtilizationRates", handle)
        milliwatts = attempt("nvmlDeviceGetPowerUsage", handle)
        return Reading(
            device=id,
            memory_bytes=None if memory is None else memory.used,
            utilisation=None if rates is None else rates.gpu,
            celsius=attempt("nvmlDeviceGetTemperature", handle, pynvml.NVML_TEMPERATURE_GPU),
            watts=None if milliwatts is None else milliwatts / 1000,
            processes=self._processes(handle, id),
        )

    def _processes(self, handle: Handle, id: str) -> tuple[ProcessUse, ...]:
        # A process that both computes and draws is in two lists, with all its memory in each.
        memory = {each.pid: each.usedGpuMemory for name in _PROCESS_LISTS for each in attempt(name, handle) or ()}
        busy = self._utilisation(handle, id) if memory else None
        return tuple(
            ProcessUse(pid=pid, memory_bytes=used, utilisation=None if busy is None else busy.get(pid, 0))
            for pid, used in sorted(memory.items())
        )

    def _utilisation(self, handle: Handle, id: str) -> dict[int, int] | None:
        """The latest sample of each process that has worked since the last reading."""
        since = self._sampled_until.get(id, 0)
        try:
            samples = unless((pynvml.NVML_ERROR_NOT_FOUND,), "nvmlDeviceGetProcessUtilization", handle, since) or []
        except CallFailed:
            return None
        samples.sort(key=lambda sample: sample.timeStamp)
        if samples:
            self._sampled_until[id] = samples[-1].timeStamp
        return {sample.pid: sample.smUtil for sample in samples}
