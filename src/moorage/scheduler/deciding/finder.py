"""Finds each line a place, a slice of work at a time, so that a request that is hard to fit holds up no other.

A line that one slice does not settle is parked, and its search goes on in the background. It is unparked when that
finds a node. The search tries every node once before it returns to those that gained something, so it ends.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from moorage.gangs.claim import Claim
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook
from moorage.placement.effort import Effort
from moorage.placement.engine import Engine
from moorage.placement.holds import Heir, Holds
from moorage.scheduler.deciding.deferral import Deferral
from moorage.scheduler.deciding.lines import Line, Lines
from moorage.scheduler.state.pending import PendingPod

_FEW_NODES = 8  # Up to this many, asking each node directly is cheaper than a decision.
_UNPARKED_SINGLY = 64  # After so many, sorting the other lines again and again has cost as much as a turn for each.


@dataclass(slots=True)
class _Progress:
    """Rows of the ledger. The engine's own marks do not outlast a change of prices."""

    refused: set[int] = field(default_factory=set)
    refused_unclaimed: set[int] = field(default_factory=set)  # Even with the reservations that it outranks lifted.
    gained: set[int] = field(default_factory=set)
    heavy: bool = False  # A few nodes use up a slice, so even those that gain room are tried in the background.

    def reopen_gained(self) -> bool:
        gained, self.gained = self.gained, set()
        self.refused -= gained
        self.refused_unclaimed -= gained
        return bool(gained)


class Finder:
    def __init__(
        self,
        engine: Engine,
        lines: Lines,
        claim: Claim,
        holds: Holds,
        *,
        on_room: Callable[[], None],
        on_no_room: Callable[[Line], None],
    ) -> None:
        self._engine = engine
        self._lines = lines
        self._claim = claim
        self._holds = holds
        self._on_room = on_room
        self._on_no_room = on_no_room
        self._progress: WeakKeyDictionary[Line, _Progress] = WeakKeyDictionary()
        self._unfinished: dict[Line, None] = {}  # In the order of their turns.
        self._gained: set[str] = set()
        self._offered: set[str] = set()  # Nodes that gained something, which the `_unasked` lines have yet to try.
        self._unasked: list[Line] = []
        self._singly = 0
        self._deferral = Deferral(lines)
        self._judged_at: WeakKeyDictionary[Line, int] = WeakKeyDictionary()  # The census's version.
        self._verdicts: WeakKeyDictionary[Line, NDArray[np.int8]] = WeakKeyDictionary()  # Good until it has news.

    @property
    def has_work(self) -> bool:
        return bool(self._unfinished)

    def place_or_park(self, line: Line) -> Booking | None:
        """A place for the first pod of a ready line. Books nothing."""
        is_new = line not in self._judged_at
        if (booking := self._slice(line)) or is_new:
            self._deferral.note_progress()
        if booking is None:
            self._lines.park(line)
            if line not in self._unfinished:
                self._on_no_room(line)
        return booking

    def place_in_hold(self, pod: PendingPod, request: Request) -> Booking | None:
        """A place in the room that is held for a pod, if that has come free. Books nothing."""
        nodes = self._holds.by_heir[pod.ref.uid].nodes
        heirs, claim = self._holds.open_to(pod.priority, pod.ref.uid), True
        if not request.minds_others:
            heirs = [heir for heir in heirs if self._holds.by_heir[heir].nodes & nodes]
            claim = not nodes.isdisjoint(self._claim.nodes)
        with self._lifted(heirs, claim=claim):
            return self._engine.choose(request, self._rows(nodes))

    def outranks_a_reservation(self, pod: PendingPod) -> bool:
        return self._claim.yields_to(pod.order) or bool(self._holds.open_to(pod.priority))

    def is_searching(self, line: Line) -> bool:
        return line in self._unfinished

    def node_gained(self, name: str) -> None:
        if self._lines.parked:
            self._gained.add(name)
        if self._progress and (book := self._engine.ledger.nodes.get(name)):
            for progress in self._progress.values():
                progress.gained.add(book.row)

    def unpark_helped(self) -> None:
        """Give a turn to the parked lines that the nodes which gained something may serve.

        The first of them usually takes all the room, so the others are asked only after it has had its turn.
        """
        if self._deferral.nodes:
            self._gained |= self._deferral.take_due()
        in_order = False
        if self._gained:
            self._offered, self._gained = self._offered | self._gained, set()
            self._unasked, self._singly = self._deferral.lines_to_ask(self._offered), _UNPARKED_SINGLY
        elif self._unasked:
            self._unasked = list(filter(self._lines.is_parked, self._unasked))
            in_order = len({line.queue for line in self._unasked}) == 1  # A placement reorders only queues.
        else:
            return
        lines, self._unasked = self._unasked, []
        few = len(self._offered) <= _FEW_NODES
        books = [book for node in self._offered if (book := self._engine.ledger.nodes.get(node))] if few else []
        if few and not (in_order and self._worth_asking(lines[:1], books)):
            lines = self._worth_asking(lines, books)
        unclaimed = functools.cache(lambda: [book.unclaimed() for book in books])
        total = Effort()
        for position, line in enumerate(lines):
            progress = self._progress.get(line)
            if progress and (progress.heavy or line in self._unfinished):
                self._go_on_later(line)
                continue
            outranks = self.outranks_a_reservation(line.first())
            if (
                not few
                or self._has_news(line)
                or self._may_fit(line, unclaimed() if outranks else self._open_to(line, books), total)
            ):
                if progress:
                    progress.reopen_gained()
                self._lines.unpark(line)
                if few and self._singly:
                    self._singly, self._unasked = self._singly - 1, lines[position + 1 :]
                    break
        if not self._unasked:
            self._offered = set()

    def _worth_asking(self, lines: Sequence[Line], books: Sequence[NodeBook]) -> list[Line]:
        """In the order of their turns, but for those that plainly lack device memory on all of these nodes."""
        if any(booking.claim for book in books for booking in book.bookings.values()) and any(
            self.outranks_a_reservation(line.first()) for line in lines
        ):
            books = [book.unclaimed() for book in books]
        worthy = {line: None for line in lines if line.request.minds_others or not line.request.asks}
        for book in books:
            if book.partitioned:  # A profile may be smaller than what was asked.
                worthy = dict.fromkeys(lines)
                break
            free = sorted((used.device.memory_mib - used.memory_mib for used in book.devices), reverse=True)
            smallest = min((used.device.memory_mib for used in book.devices), default=0)
            for line in lines:
                for ask in line.request.asks[:1]:
                    if ask.count <= len(free) and ask.memory_on(smallest) <= free[ask.count - 1]:
                        worthy[line] = None
        return sorted(worthy, key=self._lines.precedence)

    def work(self) -> None:
        """Go on with the unfinished search whose turn it is."""
        line = next(iter(self._unfinished))
        if not self._lines.is_parked(line):
            del self._unfinished[line]
        elif self._slice(line):
            self._lines.unpark(line)
            self._on_room()
        elif line not in self._unfinished:
            self._on_no_room(line)

    def _has_news(self, line: Line) -> bool:
        """Whether pods that its rules speak of have come or gone, on any node, since it was last asked or tried."""
        if not line.request.minds_others:
            return False
        census = self._engine.ledger.census
        since, self._judged_at[line] = self._judged_at.get(line, 0), census.version
        return census.has_news_for(line.request, since)

    def _open_to(self, line: Line, books: Sequence[NodeBook]) -> Sequence[NodeBook]:
        """For a line with no news. One that waits for a neighbour or a volume would else be tried for any free room."""
        request, ledger = line.request, self._engine.ledger
        if request.minds_others:
            if (verdicts := self._verdicts.get(line)) is None:
                verdicts = self._verdicts[line] = ledger.survey().verdicts(request)
            books = [book for book in books if not verdicts[book.row]]
        if request.presence or request.rules.volumes:
            books = [book for book in books if ledger.labels.allows(request.rules, book.row)]
        return books

    def _may_fit(self, line: Line, books: Sequence[NodeBook], total: Effort) -> bool:
        if not books:
            return False
        if total.exhausted and len(line.request.asks) > 1:
            return True  # Its own turn will tell.
        effort = Effort()
        may_fit = self._engine.has_room(line.request, books, effort)
        total.spent += effort.spent
        if effort.exhausted:
            self._progress.setdefault(line, _Progress()).heavy = True
        return may_fit

    def _slice(self, line: Line) -> Booking | None:
        progress = self._progress.get(line) if self._progress else None
        self._unfinished.pop(line, None)
        effort, refused_unclaimed = Effort(), list[int]()
        if progress:
            rows = self._engine.ledger.table.rows_but(progress.refused)
            booking = self._engine.choose(line.request, rows, effort)
        else:
            booking = self._engine.choose(line.request, None, effort)
        refused, effort.refused = effort.refused, refused_unclaimed
        if booking is None and not effort.exhausted and self.outranks_a_reservation(line.first()):
            booking = self._choose_reserved(line, progress.refused_unclaimed if progress else (), effort)
        if line.request.minds_others:
            self._judged_at[line] = self._engine.ledger.census.version
            self._verdicts.pop(line, None)
        stopped = booking is None and effort.exhausted
        if stopped:
            progress = self._progress.setdefault(line, _Progress())
            progress.heavy |= len(refused) + len(refused_unclaimed) <= _FEW_NODES
        if progress:
            progress.refused.update(refused)
            progress.refused_unclaimed.update(refused_unclaimed)
            # A node found in the background must stay the best until the line has had its turn.
            if booking and not self._lines.is_parked(line):
                progress.reopen_gained()
            elif not booking and (stopped or progress.reopen_gained()):
                self._go_on_later(line)
        return booking

    def _choose_reserved(self, line: Line, refused: Collection[int], effort: Effort) -> Booking | None:
        pod = line.first()
        heirs = [heir for heir in self._holds.open_to(pod.priority) if self._is_in_the_way(heir, line.request)]
        claim = self._claim.yields_to(pod.order)
        if not (heirs or claim):
            return None
        nodes = {node for heir in heirs for node in self._holds.by_heir[heir].nodes}
        if line.request.minds_others:  # A reservation may bar it from other nodes than its own.
            rows = self._engine.ledger.table.rows_but(refused)
        else:
            rows = self._rows(nodes | self._claim.nodes if claim else nodes, refused)
        with self._lifted(heirs, claim=claim):
            return self._engine.choose(line.request, rows, effort)

    def _is_in_the_way(self, heir: Heir, request: Request) -> bool:
        """Lifting a hold is costly, and is news to every line that waits for a neighbour."""
        ledger = self._engine.ledger
        return any(
            ((book := ledger.nodes.get(booking.node)) and ledger.labels.allows(request.rules, book.row))
            or ledger.census.concerns(request, booking)
            for booking in self._holds.by_heir[heir].bookings.values()
        )

    @contextmanager
    def _lifted(self, heirs: Sequence[Heir], *, claim: bool) -> Iterator[None]:
        with self._holds.lifted(heirs), self._claim.lifted() if claim else nullcontext():
            yield

    def _rows(self, nodes: Collection[str], refused: Collection[int] = ()) -> NDArray[np.intp]:
        books = map(self._engine.ledger.nodes.get, nodes)
        return np.array(sorted(book.row for book in books if book and book.row not in refused), np.intp)

    def _go_on_later(self, line: Line) -> None:
        self._unfinished[line] = None
