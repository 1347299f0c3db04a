"""A GPU's MIG profiles in the model's terms."""

from collections.abc import Sequence

from msgspec import Struct

from moorage.model.devices import WHOLE_CORES
from moorage.model.partitions import Partitioning, Profile, Span


class MigProfile(Struct, frozen=True):
    name: str
    memory_mib: int
    multiprocessors: int
    spans: tuple[Span, ...]


def partitioning_of(profiles: Sequence[MigProfile]) -> Partitioning:
    most = max((profile.multiprocessors for profile in profiles), default=0) or 1
    return Partitioning(
        profiles=tuple(
            Profile(
                name=profile.name,
                memory_mib=profile.memory_mib,
                # Rounded down, so that the instances of one GPU never add up to more than it has.
                cores=WHOLE_CORES * profile.multiprocessors // most,
                # From the top, these sizes leave the places of the others free.
                spans=tuple(
                    sorted(profile.spans, key=lambda span: span.start, reverse=profile.name.startswith(("1g.", "3g.")))
                ),
            )
            for profile in sorted(profiles, key=lambda profile: (profile.memory_mib, profile.multiprocessors))
            if profile.spans
        ),
        required=True,
        falls_back=True,
        repeats=True,
    )
