"""Why a node will not do, in HAMi's words, which its users' alerts and runbooks look for."""

from collections import Counter
from collections.abc import Mapping

from moorage.model.devices import Ask
from moorage.model.requests import Request
from moorage.placement.books import NO_LOAD, NodeBook
from moorage.placement.fit import misses
from moorage.placement.misses import Cause, Miss
from moorage.placement.serving import device_miss
from moorage.placement.wording import detail

UNREGISTERED = "node unregistered"
OVER_QUOTA = "ResourceQuotaNotFit"

_CARD_REASONS = {
    Cause.UNHEALTHY: "CardNotHealth",
    Cause.DEVICE_CLOSED: "CardCordoned",
    Cause.MODEL: "CardTypeMismatch",
    Cause.MODE: "CardTypeMismatch",
    Cause.DEVICE_ID: "CardUuidMismatch",
    Cause.DEVICE_SLOTS: "CardTimeSlicingExhausted",
    Cause.DEVICE_MEMORY: "CardInsufficientMemory",
    Cause.DEVICE_CORES: "CardInsufficientCore",
    Cause.DEVICE_SHARED: "ExclusiveDeviceAllocateConflict",
    Cause.DEVICE_TAKEN: "ExclusiveDeviceAllocateConflict",
    Cause.SHARING: "ModeNotFit",
    Cause.NO_PARTITION: "CardMigTopologyInfeasible",
    Cause.NO_PROFILE: "CardMigTopologyInfeasible",
    Cause.CONTRADICTION: "CardNotHealth",
}
_NODES_NAMED = 10


def failure_text(book: NodeBook, request: Request) -> str:
    """Causes that HAMi has no name for are given in Moorage's words."""
    found = misses(book, request)
    if not found:
        return OVER_QUOTA
    miss = found[0]
    if miss.cause is Cause.TOO_FEW_DEVICES:
        return "NodeInsufficientDevice" if book.devices else UNREGISTERED
    if miss.ask and (miss.cause in _CARD_REASONS or miss.cause is Cause.NUMA):
        return _by_card(book, miss.ask, miss)
    kept = next((booking.holder for booking in book.bookings.values() if booking.holder), "")
    return f"the node {detail(miss)}" + (f", and keeps room for {kept}" if kept else "")


def summaries(failed: Mapping[str, str]) -> list[str]:
    """The texts of the FilteringFailed events: one for each reason, and a last for all."""
    nodes: dict[str, list[str]] = {}
    for node, text in failed.items():
        for item in text.split(", ") if text[:1].isdigit() else [text]:
            nodes.setdefault(item.partition(" ")[2] if item[:1].isdigit() else item, []).append(node)
    commonest = sorted(nodes.items(), key=lambda entry: -len(entry[1]))[:_NODES_NAMED]
    texts = [f"{len(names)} nodes {reason}({','.join(names[:_NODES_NAMED])})" for reason, names in commonest]
    return [*texts, f"no available node, {len(failed)} nodes do not meet"]


def _by_card(book: NodeBook, ask: Ask, nearest: Miss) -> str:
    cards = [used for used in book.devices if used.device.kind == ask.kind]
    counts: Counter[str] = Counter()
    passing: Counter[int] = Counter()
    for used in cards:
        if (miss := device_miss(book, used, ask, NO_LOAD)) is None:
            passing[used.device.numa if ask.one_numa else 0] += 1
        elif miss.cause is Cause.DEVICE_CORES and not ask.cores:
            counts["CardComputeUnitsExhausted"] += 1
        elif miss.cause is Cause.MODE and ask.kind.noun == "NPU":
            counts["ModeNotFit"] += 1
        else:
            counts[_CARD_REASONS.get(miss.cause, _CARD_REASONS.get(nearest.cause, "CardNotHealth"))] += 1
    counts["AllocatedCardsInsufficientRequest"] = max(passing.values(), default=0)
    counts["NumaNotFit"] = max(len(passing) - 1, 0)
    return ", ".join(sorted(f"{count}/{len(cards)} {reason}" for reason, count in counts.items() if count))
