"""The vNPU templates of each chip. The driver has no call that lists them. Pure."""

import functools
from collections.abc import Iterable

from msgspec import Struct

from moorage.model.devices import WHOLE_CORES
from moorage.model.partitions import Partitioning, Profile

GIB = 1024  # In MiB.


class Template(Struct, frozen=True):
    name: str
    ai_cores: int
    ai_cpus: int
    memory_mib: int


def for_310p(memory_mib: int) -> tuple[Template, ...]:
    # Sizes are shares of the nominal 24 or 48 GiB, some of which the chip keeps for itself.
    per_core = (3 if memory_mib <= 24 * GIB else 6) * GIB
    sizes = (
        ("vir01", 1, 1),
        ("vir02", 2, 2),
        ("vir02_1c", 2, 1),
        ("vir04", 4, 4),
        ("vir04_3c", 4, 3),
        ("vir04_3c_ndvpp", 4, 3),
        ("vir04_4c_dvpp", 4, 4),
    )
    return tuple(Template(name, cores, cpus, cores * per_core) for name, cores, cpus in sizes)


def for_910a(ai_cores: int, memory_mib: int) -> tuple[Template, ...]:
    if ai_cores not in (30, 32):
        return ()
    # These reserve no AI CPUs.
    return tuple(Template(f"vir{cores:02}", cores, 0, memory_mib * cores // ai_cores) for cores in (2, 4, 8, 16))


def for_a3(ai_cores: int) -> tuple[Template, ...]:
    if ai_cores not in (20, 24):
        return ()
    return _named(ai_cores // 4, 1, 16), _named(ai_cores // 2, 3, 32)


def for_910b(ai_cores: int, memory_mib: int) -> tuple[Template, ...]:
    if memory_mib > 32 * GIB:
        return (_named(3, 1, 8), *for_a3(ai_cores)) if ai_cores == 24 else for_a3(ai_cores)
    if ai_cores != 20:
        return ()
    return _named(5, 1, 8), _named(10, 3, 16), _named(10, 3, 16, "_nm"), _named(10, 4, 16, "_m")


def _named(ai_cores: int, ai_cpus: int, gib: int, media: str = "") -> Template:
    return Template(f"vir{ai_cores:02}_{ai_cpus}c_{gib}g{media}", ai_cores, ai_cpus, gib * GIB)


@functools.lru_cache(maxsize=64)
def partitioning_of(templates: tuple[Template, ...], ai_cores: int, ai_cpus: int) -> Partitioning | None:
    """Of the templates with equal memory the first is chosen, so the plain one must lead."""
    if not templates:
        return None
    return Partitioning(profiles=tuple(_profiles(templates, ai_cores)), units=(ai_cores, ai_cpus))


def _profiles(templates: Iterable[Template], ai_cores: int) -> Iterable[Profile]:
    for template in templates:
        yield Profile(
            name=template.name,
            memory_mib=template.memory_mib,
            cores=WHOLE_CORES * template.ai_cores // ai_cores,
            units=(template.ai_cores, template.ai_cpus),
        )
