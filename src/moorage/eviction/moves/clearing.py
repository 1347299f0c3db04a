"""Where a request would lie on one node if some pods left, and which of them are in its way."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from moorage.eviction.terms import bulk_of
from moorage.model.devices import Ask
from moorage.model.requests import Booking, Request
from moorage.placement.books import DeviceBook, Load, NodeBook, peak_loads
from moorage.placement.fit import fit
from moorage.placement.preferences import tightest
from moorage.placement.soundness import is_sound

_NEWCOMER = "newcomer"


class Clearing(NamedTuple):
    booking: Booking
    leavers: tuple[str, ...]  # Their keys in the ledger. It needs the room of each.
    bulk: float  # The devices that they hold, with a part counted as such.


def clear(book: NodeBook, request: Request, may_leave: Collection[str]) -> Clearing | None:
    """Changes nothing. The request's rules are for the caller to check."""
    draft = book.draft(lambda key, _booking: key not in may_leave)
    held: defaultdict[str, list[int]] = defaultdict(list)
    for key in may_leave:
        for id, load in peak_loads(book.bookings[key].grants).items():
            held[id].append(load.memory_mib)

    def fewest_leavers(used: DeviceBook, ask: Ask, own: Load) -> tuple[int, int, float]:
        sizes, left = sorted(held.get(used.device.id, ())), tightest(used, ask, own)
        leavers = 0
        while sizes and (sum(sizes) > left or ask.alone):
            sizes.pop()
            leavers += 1
        return leavers, book.devices[used.position].cores * bool(ask.cores), left + sum(sizes)

    if (booking := fit(draft, request, fewest_leavers)) is None:
        return None
    draft.add(_NEWCOMER, booking)
    leavers = []
    # Small pods get the first chance to stay, since one large one frees as much as several of them.
    for key in sorted(may_leave, key=lambda key: (bulk_of(book, book.bookings[key]), book.bookings[key].resources)):
        draft.add(key, book.bookings[key])
        if not is_sound(draft, booking, new=True):
            draft.remove(key)
            leavers.append(key)
    return Clearing(booking, tuple(leavers), sum(bulk_of(book, book.bookings[key]) for key in leavers))


def has_room(book: NodeBook, booking: Booking, without: str = "") -> bool:
    """Unlike `would_be_sound`, this counts room that is kept for others as taken."""
    draft = book.draft(lambda key, _booking: key != without)
    draft.add(_NEWCOMER, booking)
    return is_sound(draft, booking, new=True)
