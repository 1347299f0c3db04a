"""One chip's use of memory, cores and power."""

from moorage.drivers.dcmi.api import Api, optional
from moorage.drivers.dcmi.census import Identity
from moorage.drivers.protocol import ProcessUse, Reading

_MIB = 2**20
# A sensor that has no value answers with a marker far outside these.
_PERCENT = range(101)
_CELSIUS = range(-100, 200)
_DECIWATTS = range(30_000)


def reading_of(api: Api, chip: Identity) -> Reading:
    address = chip.address
    deciwatts = _within(_DECIWATTS, optional(lambda: api.deciwatts(address)))
    processes = optional(lambda: api.processes(address)) or ()
    return Reading(
        device=chip.id,
        memory_bytes=optional(lambda: _used_bytes(api, chip)),
        utilisation=utilisation_of(api, chip),
        celsius=_within(_CELSIUS, optional(lambda: api.celsius(address))),
        watts=None if deciwatts is None else deciwatts / 10,
        processes=tuple(ProcessUse(pid=process.pid, memory_bytes=process.bytes) for process in processes),
    )


def memory_percent(api: Api, chip: Identity) -> int | None:
    memory = optional(lambda: _memory(api, chip))
    return 100 * memory[0] // memory[1] if memory else None


def _used_bytes(api: Api, chip: Identity) -> int | None:
    memory = _memory(api, chip)
    return memory[0] * _MIB if memory else None


def _memory(api: Api, chip: Identity) -> tuple[int, int] | None:
    """The MiB in use, and in all."""
    if chip.family.hbm:
        hbm = api.hbm(chip.address)
        size, used = hbm.size_mib, hbm.used_mib
    else:
        ddr = api.ddr(chip.address)
        size, used = ddr.size_mib, ddr.size_mib - ddr.available_mib
    return (int(used), int(size)) if size and 0 <= used <= size else None


def utilisation_of(api: Api, chip: Identity) -> int | None:
    percent = _within(_PERCENT, optional(lambda: api.utilisations(chip.address).ai_core))
    if percent is None:
        percent = _within(_PERCENT, optional(lambda: api.ai_core_utilisation(chip.address)))
    return percent


def _within(sane: range, value: int | None) -> int | None:
    return value if value is not None and value in sane else None
