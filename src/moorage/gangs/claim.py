"""Keeps room for the first gang in line as it comes free, so that smaller work cannot starve it.

The claim is a plan made for the cluster as it would be if all other work ended. It is booked on top of that work, so
nothing new can start where the gang will be, and everything else stays open.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from moorage.gangs.gang import Gang, Order
from moorage.model.devices import Ask
from moorage.model.presence import Presence
from moorage.model.requests import Booking
from moorage.placement.books import DeviceBook, Load
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import Preference, tightest
from moorage.placement.steps import Steps
from moorage.placement.survey import sought_by
from moorage.placement.table import CPU_COLUMN
from moorage.planning.planner import Leaning, Plan, Planner, Problem
from moorage.planning.shortfall import Shortfall

_NODES_PER_STEP = 256
_ANSWERS_KEPT = 1024


class Claim:
    def __init__(self, ledger: Ledger, room_freed: Callable[[str], None]) -> None:
        self.gang: Gang | None = None
        self.nodes: set[str] = set()
        self._ledger = ledger
        self._room_freed = room_freed
        self._problem: Problem | None = None
        self._bookings: dict[str, Booking] = {}
        self._lifted = False
        self._emptied = _Emptied(ledger)

    def yields_to(self, order: Order) -> bool:
        return self.gang is not None and order < self.gang.place_in_line

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Take the claim out of the ledger for a while."""
        for key in self._bookings:
            self._ledger.release(key)
        self._lifted = True
        try:
            yield
        finally:
            self._lifted = False
            for key, booking in self._bookings.items():
                self._ledger.book(key, booking)

    def give_up(self) -> None:
        for key in self._bookings:
            self._ledger.release(key)
        nodes = self.nodes
        self.gang, self.nodes, self._problem, self._bookings = None, set(), None, {}
        for node in nodes:
            self._room_freed(node)

    def forget_empty_cluster(self) -> None:
        """It takes as much memory as the real one."""
        if self._emptied.ledger.nodes:
            self._emptied = _Emptied(self._ledger)

    def could_ever_fit(self, problem: Problem, own: Mapping[str, Booking]) -> Steps[Shortfall | None]:
        """None if it could. `own` is what the gang holds already."""
        return (yield from self._emptied.judge(problem, own))

    def stake(self, gang: Gang, problem: Problem, own: Mapping[str, Booking]) -> Steps[None]:
        """Claim the room that is nearest to being free. Call it while the claim is lifted."""
        assert self._lifted
        plan = yield from self._emptied.plan(problem, own, leaning=True)
        if isinstance(plan, Shortfall):
            if self.gang is gang:
                self.give_up()
            return
        bookings = {f"claim {rank}": replace(booking, holder=gang.title, claim=True) for rank, booking in plan.items()}
        # A claim moves only to where less stands in its way, so it cannot wander for ever.
        if self.gang is gang and self._problem == problem and self._debt(bookings) >= self._debt(self._bookings) - 1e-9:
            return
        self.give_up()
        self.gang, self._problem, self._bookings = gang, problem, bookings
        self.nodes = {booking.node for booking in bookings.values()}

    def _debt(self, bookings: Mapping[str, Booking]) -> float:
        """How far these would over-commit their nodes, in devices and in shares of a node's resources."""
        by_node: dict[str, list[tuple[str, Booking]]] = {}
        for key, booking in bookings.items():
            by_node.setdefault(booking.node, []).append((key, booking))
        debt = 0.0
        for node, claimed in by_node.items():
            if node not in self._ledger.nodes:
                return float("inf")
            draft = self._ledger.nodes[node].draft()
            for key, booking in claimed:
                draft.add(key, booking)
            debt += sum(max(used.share_taken - 1, 0) for used in draft.devices)
            debt += sum(
                -free / max(draft.node.allocatable.get(name, 0), 1) for name, free in draft.free.items() if free < 0
            )
        return debt


class _Emptied:
    """The cluster with only the pods that never leave. It is brought up to date when it is used."""

    def __init__(self, real: Ledger) -> None:
        self.ledger = Ledger()
        self._real = real
        self._planner = Planner(self.ledger)
        self._as_of = (-1, -1)
        self._rows = (np.zeros(0, np.intp), np.zeros(0, np.intp))  # Each node's here, and in the real ledger.
        self._answers: dict[Hashable, Shortfall | None] = {}

    def judge(self, problem: Problem, own: Mapping[str, Booking]) -> Steps[Shortfall | None]:
        yield from self._catch_up()
        if (signature := (problem.signature(), *self._companions(problem))) not in self._answers:
            plan = yield from self.plan(problem, own, leaning=False)
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            self._answers[signature] = plan if isinstance(plan, Shortfall) else None
        return self._answers[signature]

    def plan(self, problem: Problem, own: Mapping[str, Booking], *, leaning: bool) -> Steps[Plan | Shortfall]:
        yield from self._catch_up()
        own = {**own, **{f"companion {at}": booking for at, booking in enumerate(self._companions(problem))}}
        for key, booking in own.items():
            self.ledger.book(f"own {key}", replace(booking, resident=False))
        try:
            return (yield from self._planner.plan(problem, self._toward_idle(problem) if leaning else None))
        finally:
            for key in own:
                self.ledger.release(f"own {key}")

    def _companions(self, problem: Problem) -> list[Booking]:
        """The pods that the members must be near. They are taken to stay, and to take no room."""
        real = self._real
        pods = filter(None, dict.fromkeys(request.presence for request in problem.wanted.values()))
        sought = ((pod, sought_by(pod.rules.affinity)) for pod in pods if pod.rules.affinity)
        # A group that wants only itself needs nobody else.
        probes = dict.fromkeys(probe for pod, probe in sought if not probe.weigh(pod, real.census.namespaces))
        found = (pair for probe in probes for pair in real.census.pods_that(probe))
        return [Booking(node=real.rows[row].node.name, presence=Presence(p.namespace, p.labels)) for p, row in found]

    def _catch_up(self) -> Steps[None]:
        real, ledger = self._real, self.ledger
        if self._as_of != (as_of := (real.labels.version, len(real.nodes))):
            books = list(real.nodes.values())
            for name in ledger.nodes.keys() - real.nodes.keys():
                ledger.remove_node(name)
            for done, book in enumerate(books, 1):
                if (copy := ledger.nodes.get(book.node.name)) is None or copy.node is not book.node:
                    ledger.set_node(book.node)
                if done % _NODES_PER_STEP == 0:
                    yield
            own_rows = [ledger.nodes[book.node.name].row for book in books]
            self._rows = (np.array(own_rows, np.intp), np.array([book.row for book in books], np.intp))
            self._as_of = as_of
            self._answers.clear()
        if ledger.attach_limits != real.attach_limits:
            for name in ledger.attach_limits.keys() | real.attach_limits.keys():
                ledger.set_attach_limits(name, real.attach_limits.get(name, {}))
            self._answers.clear()
        if ledger.census.namespaces != real.census.namespaces:
            ledger.census.set_namespaces({**dict.fromkeys(ledger.census.namespaces), **real.census.namespaces})
            self._answers.clear()
        if ledger.residents != real.residents:
            for key in ledger.residents.keys() - real.residents.keys():
                ledger.release(key)
            for key, booking in real.residents.items():
                if ledger.residents.get(key) is not booking:
                    ledger.book(key, booking)
            self._answers.clear()

    def _toward_idle(self, problem: Problem) -> Leaning:
        arrays, (own_rows, real_rows) = self._real.table.arrays, self._rows
        nodes = arrays.nodes[real_rows]
        idle = arrays.free[real_rows, CPU_COLUMN] / np.maximum(nodes["cpu"], 1)
        if any(request.asks for request in problem.wanted.values()):
            free = self._real.table.idle_devices()[real_rows]
            idle = 0.99 * free / np.maximum(nodes["device_count"], 1) + 0.01 * idle
        appeal = np.zeros(len(self.ledger.table.arrays.nodes))
        appeal[own_rows] = idle**4  # So that one idle node outweighs several that are half used.
        return Leaning(appeal, self._least_used_devices)

    def _least_used_devices(self, row: int) -> Preference:
        real = self._real.nodes.get(self.ledger.rows[row].node.name)
        taken = {used.device.id: used.share_taken for used in real.devices} if real else {}

        def prefer(used: DeviceBook, ask: Ask, own: Load) -> tuple[float, float]:
            return tightest(used, ask, own), taken.get(used.device.id, 0)

        return prefer
