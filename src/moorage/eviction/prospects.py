"""A quick look at what one node could yield, which orders the nodes and spares most of them a search."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from moorage.eviction.terms import FREE, Cost, Terms, total
from moorage.model.devices import Ask, Role
from moorage.model.gangs import MAX_GANG_SIZE
from moorage.model.requests import Request
from moorage.placement.books import DeviceBook, Load, NodeBook, peak_loads
from moorage.placement.ledger import Ledger


def possible_rows(ledger: Ledger, request: Request) -> NDArray[np.bool_]:
    """By row: whether the node's rules and size could take the request if it were empty."""
    table = ledger.table
    possible = ledger.could_admit(request) & (table.build_ids > 0) & table.covers(request, table.allocatable)
    for ask in request.asks:
        suits = np.zeros(len(table.idle_builds) + 1, np.bool_)
        for number, build in table.idle_builds.items():
            suits[number] = any(_suits(used, ask) for used in build.devices)
        possible &= suits[table.build_ids]
    return possible


class Prospect:
    def __init__(self, book: NodeBook, terms: Terms) -> None:
        self.book = book
        tolls = sorted((toll, key) for key in book.bookings if (toll := terms.toll(key)))
        self.tolls = {key: toll for toll, key in tolls}  # Of the bookings that could go, cheapest first.
        self._tenants: dict[str, list[tuple[str, Load]]] = {}  # Those again, by device.
        self._resources = {key: dict(book.bookings[key].resources) for key in self.tolls}
        for key in self.tolls:
            for id, load in peak_loads(book.bookings[key].grants).items():
                self._tenants.setdefault(id, []).append((key, load))

    def estimate(self, request: Request) -> Cost | None:
        """Roughly what room for the request costs, with a rank that is never too high. None only if there is none."""
        book, going = self.book, {key for key, toll in self.tolls.items() if toll == FREE}
        for ask in request.asks:
            ways = [way for used in self._devices(ask) if (way := self._clear(used, ask)) is not None]
            if len(ways) < (count := 1 if book.partitioned else ask.count):
                return None
            ways.sort(key=lambda way: total(map(self.tolls.__getitem__, way)))
            going.update(*ways[:count])
        for name, amount in request.resources:
            short = amount - book.free.get(name, 0) - sum(self._resources[key].get(name, 0) for key in going)
            for key, held in self._resources.items():
                if short > 0 and name in held and key not in going:
                    going.add(key)
                    short -= held[name]
            if short > 0:
                return None
        return total(map(self.tolls.__getitem__, going))

    def capacity(self, request: Request) -> int:
        """How many such pods it could hold if all went that could. Never too few."""
        counts = [MAX_GANG_SIZE]
        for name, amount in request.resources:
            freed = sum(held.get(name, 0) for held in self._resources.values())
            counts.append((self.book.free.get(name, 0) + freed) // amount)
        for ask in request.asks:
            if ask.role is not Role.INIT and not self.book.partitioned:
                shares = 0
                for used in self._devices(ask):
                    device, tenants = used.device, self._tenants.get(used.device.id, ())
                    held = 0 if device.anonymous else used.memory_mib - sum(load.memory_mib for _, load in tenants)
                    shares += max(device.memory_mib - held, 0) // ask.memory_on(device.memory_mib)
                counts.append(shares // ask.count)
        return max(min(counts), 0)

    def _devices(self, ask: Ask) -> Iterator[DeviceBook]:
        return (used for used in self.book.devices if used.device.healthy and _suits(used, ask))

    def _clear(self, used: DeviceBook, ask: Ask) -> list[str] | None:
        """The cheapest tenants, in order, until the device has room."""
        device, going = used.device, list[str]()
        if device.anonymous or device.partitioning:
            return going  # Sums say too little of these.
        memory = used.memory_mib + ask.memory_on(device.memory_mib) - device.memory_mib
        cores = used.cores + ask.cores_on(device.cores) - device.cores if ask.cores else 0
        tenants = used.tenants + 1 - (1 if ask.alone else device.slots)
        for key, load in self._tenants.get(device.id, ()):
            if max(memory, cores, tenants) <= 0:
                break
            going.append(key)
            memory, cores, tenants = memory - load.memory_mib, cores - load.cores, tenants - load.tenants
        return going if max(memory, cores, tenants) <= 0 else None


def _suits(used: DeviceBook, ask: Ask) -> bool:
    return used.device.kind == ask.kind and ask.selector.accepts(used.device.model)
