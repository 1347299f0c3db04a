"""Which GPUs are reset together, and the reset itself, for which NVML has no call."""

import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pynvml

from moorage.drivers.nvml.calls import CallFailed, Handle, answering, attempt, call
from moorage.drivers.nvml.links import SWITCH, far_ends
from moorage.drivers.protocol import DriverError

_UUID = re.compile(r"GPU-[0-9A-Za-z-]+")
_FABRIC_MANAGER = b"nv-fabricmanage"  # The kernel keeps 15 characters of a name.
_POLL_SECONDS, _MOST_OUTPUT = 0.25, 400
_BY_EXIT_CODE = {
    2: "an argument was refused",
    3: "this GPU or machine does not support a reset",
    4: "the agent lacks permission",
    6: "a GPU was not found",
    8: "a GPU's power cables are not attached",
    9: "NVIDIA's driver is not loaded",
    12: "NVML's library was not found",
    15: "the GPU has fallen off the bus",
}


def reset_groups(ids: Sequence[str], handles: Sequence[Handle], addresses: Sequence[str], proc: Path) -> list[str]:
    """A group is named after its least id. A GPU of unknown architecture is taken for an old one."""
    ends = [far_ends(handle) for handle in handles]
    groups = [{id} for id in ids]
    for a, handle in enumerate(handles):
        if not ends[a] or _resets_alone(handle, SWITCH in ends[a], proc):
            continue
        for b, address in enumerate(addresses):
            if address in ends[a] or (SWITCH in ends[a] and SWITCH in ends[b]):
                joined = groups[a] | groups[b]
                groups = [joined if id in joined else group for id, group in zip(ids, groups, strict=True)]
    return [min(group) if len(group) > 1 else "" for group in groups]


def check_group(devices: Sequence[str], faulty: str) -> None:
    """An empty or odd list could reach GPUs that are in use."""
    if faulty not in devices:
        raise DriverError(f"the faulty GPU {faulty!r} is not among those to reset, {list(devices)}")
    for device in devices:
        if not _UUID.fullmatch(device):
            raise DriverError(f"{device!r} is not a GPU's UUID")


def reset_gpus(nvidia_smi: Path, devices: Sequence[str], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    call("nvmlShutdown")  # This process would count as a user of the GPUs.
    try:
        _run(nvidia_smi, devices, seconds)
    except DriverError:
        attempt("nvmlInit")
        raise
    while trouble := _reconnect(devices):
        if time.monotonic() >= deadline:
            attempt("nvmlInit")
            raise DriverError(f"{seconds:g} s after the reset began, {trouble}")
        time.sleep(_POLL_SECONDS)


def _resets_alone(handle: Handle, switched: bool, proc: Path) -> bool:
    architecture = attempt("nvmlDeviceGetArchitecture", handle)
    if architecture in (None, pynvml.NVML_DEVICE_ARCH_UNKNOWN) or architecture < pynvml.NVML_DEVICE_ARCH_AMPERE:
        return False
    return not switched or architecture >= pynvml.NVML_DEVICE_ARCH_HOPPER or _fabric_manager_runs(proc)


def _fabric_manager_runs(proc: Path) -> bool:
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):
            if (process / "comm").read_bytes().strip() == _FABRIC_MANAGER:
                return True
    return False


def _run(nvidia_smi: Path, devices: Sequence[str], seconds: float) -> None:
    try:
        done = subprocess.run(
            [nvidia_smi, "--gpu-reset", "-i", ",".join(devices)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise DriverError(f"{nvidia_smi} --gpu-reset did not end within {seconds:g} s") from None
    except OSError as error:
        raise DriverError(f"{nvidia_smi} cannot be run ({error.strerror})") from None
    if code := done.returncode:
        cause = f"signal {-code} ended it" if code < 0 else _BY_EXIT_CODE.get(code, "the GPU may be in use")
        output = " ".join(done.stdout.decode(errors="replace").split())[:_MOST_OUTPUT]
        raise DriverError(f"{nvidia_smi} --gpu-reset failed with code {code}: {cause}. {output}".rstrip())


def _reconnect(devices: Sequence[str]) -> str:
    """What is still wrong, if anything. NVML lists GPUs as it starts, so each try starts it afresh."""
    try:
        call("nvmlInit")
    except CallFailed as failure:
        return str(failure)
    try:
        if not (silent := set(devices) - answering().keys()):
            return ""
        trouble = f"there is no answer from {', '.join(sorted(silent))}"
    except CallFailed as failure:
        trouble = str(failure)
    attempt("nvmlShutdown")
    return trouble
