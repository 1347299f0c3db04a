"""What would let waiting work run."""

from msgspec import Struct


class Advice(Struct, frozen=True, kw_only=True):
    kind: str  # preempt, move or quota.
    text: str  # Whole sentences.
    pods: tuple[str, ...] = ()  # Those that would be evicted or moved, as NAMESPACE/NAME.
