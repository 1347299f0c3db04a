"""Calls into nvidia-ml-py, with errors that name the call."""

from typing import Any

import pynvml

from moorage.drivers.protocol import DriverError

Handle = Any

# The GPU or the driver's version lacks the feature, which is no fault.
UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


class CallFailed(DriverError):
    code: int = 0


def call(name: str, *arguments: object) -> Any:
    try:
        return getattr(pynvml, name)(*arguments)
    except (pynvml.NVMLError, UnicodeError) as error:
        failure = CallFailed(f"{name} failed: {error}")
        failure.code = getattr(error, "value", 0)
        raise failure from None


def unless(codes: tuple[int, ...], name: str, *arguments: object) -> Any:
    """None if the call fails with one of the codes."""
    try:
        return call(name, *arguments)
    except CallFailed as failure:
        if failure.code in codes:
            return None
        raise


def attempt(name: str, *arguments: object) -> Any:
    """None if the call fails."""
    try:
        return call(name, *arguments)
    except CallFailed:
        return None


def answering() -> dict[str, Handle]:
    """By UUID. NVML's own lookup by UUID may fail because of another GPU."""
    handles = (attempt("nvmlDeviceGetHandleByIndex", position) for position in range(call("nvmlDeviceGetCount")))
    return {id: handle for handle in handles if handle is not None and (id := attempt("nvmlDeviceGetUUID", handle))}
