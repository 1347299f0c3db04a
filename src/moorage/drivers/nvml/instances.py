"""The profiles and instances of one GPU in MIG mode."""

import re
from collections.abc import Iterator
from ctypes import byref, c_uint
from pathlib import Path

import pynvml

from moorage.drivers.mig import MigProfile, partitioning_of
from moorage.drivers.nvml.calls import UNSUPPORTED, CallFailed, Handle, call, unless
from moorage.drivers.protocol import DriverError, Instance
from moorage.model.partitions import Partition, Partitioning, Span

# A profile with a suffix, such as +me, has a limit on its instances that placements do not show.
_PLAIN = re.compile(r"[0-9]+g\.[0-9]+gb")
_NO_SUCH_PROFILE = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_MOST_PLACEMENTS = 64
_BARE = "gi"  # Starts the handle of a GPU instance with no compute instance, which has no UUID.


def in_mig_mode(handle: Handle) -> bool:
    modes = unless(UNSUPPORTED, "nvmlDeviceGetMigMode", handle)
    return bool(modes and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE)


class MigCard:
    def __init__(self, handle: Handle, id: str, minor: int, proc: Path) -> None:
        self._handle, self._id, self._minor = handle, id, minor
        self._minors = proc / "driver/nvidia-caps/mig-minors"
        infos = (
            unless(_NO_SUCH_PROFILE, "nvmlDeviceGetGpuInstanceProfileInfo", handle, number)
            for number in range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT)
        )
        self._profiles = {info.name.removeprefix("MIG "): info for info in infos if info is not None}

    def partitioning(self) -> Partitioning:
        return partitioning_of(
            [
                MigProfile(name, info.memorySizeMB, info.multiprocessorCount, self._spans(info))
                for name, info in self._profiles.items()
                if _PLAIN.fullmatch(name)
            ]
        )

    def instances(self) -> list[Instance]:
        return [instance for instance, _ in self._existing()]

    def create(self, partition: Partition) -> Instance:
        info, span = self._profiles.get(partition.profile), partition.span
        if info is None or span is None or span not in self._spans(info):
            place = f"slices {span.start} to {span.start + span.size - 1}" if span else "no given slices"
            raise DriverError(f"GPU {self._id} has no MIG profile {partition.profile!r} that lies on {place}")
        placement = pynvml.c_nvmlGpuInstancePlacement_t(span.start, span.size)
        made = call("nvmlDeviceCreateGpuInstanceWithPlacement", self._handle, info.id, byref(placement))
        try:
            whole = [profile for profile in _compute_profiles(made) if profile.sliceCount == info.sliceCount]
            if not whole:
                raise DriverError(f"GPU {self._id} has no compute profile that fills a {partition.profile}")
            call("nvmlGpuInstanceCreateComputeInstance", made, max(whole, key=lambda p: p.multiprocessorCount).id)
            instance = next((each for each in self.instances() if each.partition == partition and each.nodes), None)
            if instance is None:
                raise DriverError(f"the new MIG instance on GPU {self._id} has no device nodes in {self._minors}")
        except DriverError as error:
            try:
                _destroy(made)
            except CallFailed as failure:
                raise DriverError(f"{error}; the half-made instance stays, since {failure}") from None
            raise
        return instance

    def destroy(self, instance: Instance) -> None:
        for existing, gpu_instance in self._existing():
            # An earlier try may have got as far as the compute instance.
            if existing.partition == instance.partition and (existing.handle == instance.handle or _is_bare(existing)):
                _destroy(gpu_instance)
                return

    def _spans(self, info: Handle) -> tuple[Span, ...]:
        placements, count = (pynvml.c_nvmlGpuInstancePlacement_t * _MOST_PLACEMENTS)(), c_uint(_MOST_PLACEMENTS)
        call("nvmlDeviceGetGpuInstancePossiblePlacements", self._handle, info.id, placements, byref(count))
        return tuple(Span(placement.start, placement.size) for placement in placements[: count.value])

    def _existing(self) -> Iterator[tuple[Instance, Handle]]:
        """One for each compute instance, and one for each GPU instance that has none yet still takes up its slices."""
        devices, minors = self._mig_devices(), self._capability_minors()
        for name, profile in self._profiles.items():
            handles, count = (pynvml.c_nvmlGpuInstance_t * profile.instanceCount)(), c_uint(profile.instanceCount)
            call("nvmlDeviceGetGpuInstances", self._handle, profile.id, handles, byref(count))
            for handle in handles[: count.value]:
                info = call("nvmlGpuInstanceGetInfo", handle)
                partition = Partition(name, Span(info.placement.start, info.placement.size))
                inside = [(uuid, f"ci{compute}") for uuid, gpu, compute in devices if gpu == info.id]
                for uuid, compute in inside or [(f"{_BARE}{info.id}", "")]:
                    stem = f"gpu{self._minor}/gi{info.id}"
                    needed = [minors.get(f"{stem}/access"), minors.get(f"{stem}/{compute}/access")]
                    nodes = tuple(f"nvidia-caps/nvidia-cap{minor}" for minor in needed) if all(needed) else ()
                    instance = Instance(
                        device=self._id, partition=partition, handle=uuid, memory_mib=profile.memorySizeMB, nodes=nodes
                    )
                    yield instance, handle

    def _mig_devices(self) -> list[tuple[str, int, int]]:
        """The UUID of each, and the numbers of its GPU instance and its compute instance."""
        handles = (
            unless((pynvml.NVML_ERROR_NOT_FOUND,), "nvmlDeviceGetMigDeviceHandleByIndex", self._handle, index)
            for index in range(call("nvmlDeviceGetMaxMigDeviceCount", self._handle))
        )
        return [
            (
                call("nvmlDeviceGetUUID", handle),
                call("nvmlDeviceGetGpuInstanceId", handle),
                call("nvmlDeviceGetComputeInstanceId", handle),
            )
            for handle in handles
            if handle is not None
        ]

    def _capability_minors(self) -> dict[str, str]:
        try:
            lines = self._minors.read_text(errors="replace").splitlines()
        except OSError as error:
            raise DriverError(f"{self._minors} cannot be read ({error.strerror})") from None
        return {fields[0]: fields[1] for fields in map(str.split, lines) if len(fields) == 2}


def _is_bare(instance: Instance) -> bool:
    return instance.handle.startswith(_BARE)


def _compute_profiles(gpu_instance: Handle) -> list[Handle]:
    shared = pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
    infos = (
        unless(_NO_SUCH_PROFILE, "nvmlGpuInstanceGetComputeInstanceProfileInfo", gpu_instance, number, shared)
        for number in range(pynvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)
    )
    return [info for info in infos if info is not None]


def _destroy(gpu_instance: Handle) -> None:
    for profile in _compute_profiles(gpu_instance):
        handles, count = (pynvml.c_nvmlComputeInstance_t * profile.instanceCount)(), c_uint(profile.instanceCount)
        call("nvmlGpuInstanceGetComputeInstances", gpu_instance, profile.id, handles, byref(count))
        for handle in handles[: count.value]:
            call("nvmlComputeInstanceDestroy", handle)
    call("nvmlGpuInstanceDestroy", gpu_instance)
