"""What a set of members needs in all, as tests that quickly rule out the domains which cannot hold them."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from moorage.model.devices import WHOLE_CORES, Ask, Role
from moorage.model.nodes import CPU
from moorage.model.requests import Request
from moorage.placement.ledger import Ledger
from moorage.placement.steps import Steps
from moorage.planning.company import Company
from moorage.planning.layout import Layout
from moorage.planning.room import Counts, Room


class Bound(Struct, frozen=True):
    """Some of the members, and the room for them."""

    members: int
    by_row: Counts
    by_level: list[Counts]  # Index -1 is the cluster.


class Needs:
    def __init__(self, ledger: Ledger, layout: Layout, wanted: Mapping[int, Request]) -> None:
        self.wanted = wanted
        self.counts = Counter(wanted.values())
        largest_mib = max((model.memory_mib for model in ledger.table.models), default=1)
        self.sizes = {request: _size(request, largest_mib) for request in self.counts}
        self.lead = max(self.counts, key=self.sizes.__getitem__)  # Domains are measured in members like this one.
        asks = {ask for request in self.counts for ask in request.asks}
        # These tell apart devices that are otherwise alike.
        self.choosy = [ask for ask in asks if ask.one_numa or ask.selector.names_devices]
        self.by_request: dict[Request, Bound] = {}
        self.bounds: list[Bound] = []
        self._sums: list[tuple[int, Counts]] = []  # An amount needed in all, and each node's.
        self._ledger = ledger
        self._layout = layout

    def measure(self, room: Room, company: Company | None) -> Steps[None]:
        """Gives up, unfinished, if the ledger's arrays grow meanwhile."""
        table_layout = self._ledger.table.layout
        whole_slices = self._comes_in_whole_slices()
        for request, count in self.counts.items():
            by_row = company.narrow(request, room.of(request)) if company else room.of(request)
            self.by_request[request] = self._add_bound(count, by_row, whole_slices=whole_slices)
            if len(self.by_request) % 8 == 0:
                yield
                if self._ledger.table.layout != table_layout:
                    return
        if len(self.counts) > 1:
            self._measure_together(room)

    def may_hold(self, level: int) -> NDArray[np.bool_]:
        """Which domains of a level are worth a search. Level -1 is the cluster."""
        tests = [bound.by_level[level] >= bound.members for bound in self.bounds]
        tests += [self._layout.tree.totals(level, by_row) >= amount for amount, by_row in self._sums]
        return np.asarray(np.all(tests, axis=0))

    def weight(self, request: Request) -> float:
        """Roughly how many lead members one of these amounts to."""
        for own, lead in zip(self.sizes[request], self.sizes[self.lead], strict=True):
            if lead:
                return min(own / lead, 1)
        return 1

    def _measure_together(self, room: Room) -> None:
        anyone = np.sum([bound.by_row for bound in self.by_request.values()], axis=0)
        self._add_bound(len(self.wanted), anyone)
        alike: dict[tuple[Ask, ...], list[Request]] = {}
        devices: Counter[Ask] = Counter()
        resources: Counter[str] = Counter()
        for request, count in self.counts.items():
            asks = tuple(replace(ask, container="") for ask in request.asks)
            alike.setdefault(asks, []).append(request)
            for ask in asks:
                devices[replace(ask, count=1, role=Role.APP)] += count * ask.count * (ask.role is not Role.INIT)
            resources.update({name: count * amount for name, amount in request.resources})
        for asks, requests in alike.items():
            if asks and len(requests) > 1:
                apart = np.sum([self.by_request[request].by_row for request in requests], axis=0)
                self._add_bound(
                    sum(map(self.counts.__getitem__, requests)), np.minimum(apart, room.of(Request(asks=asks)))
                )
        usable, table = anyone > 0, self._ledger.table
        self._sums += [(count, room.of(Request(asks=(ask,))) * usable) for ask, count in devices.most_common(8)]
        for name, amount in resources.items():
            if (column := table.column(name)) is not None:
                self._sums.append((amount, table.arrays.free[:, column] * usable))

    def _add_bound(self, members: int, by_row: Counts, *, whole_slices: bool = False) -> Bound:
        self.bounds.append(Bound(members, by_row, self._layout.room_by_level(by_row, whole_slices=whole_slices)))
        return self.bounds[-1]

    def _comes_in_whole_slices(self) -> bool:
        layout = self._layout
        if not layout.sliced or len(self.counts) > 1 or layout.topology.slice_offset:
            return False
        return set(Counter(layout.slice_of(0, rank) for rank in self.wanted).values()) == {layout.rules[0].unit}


def _size(request: Request, device_mib: int) -> tuple[float, int]:
    """Devices' worth, and then CPU."""
    shares = (
        ask.count * max(ask.memory_on(device_mib) / device_mib, ask.cores / WHOLE_CORES, ask.sole)
        for ask in request.asks
    )
    return sum(shares), dict(request.resources).get(CPU, 0)
