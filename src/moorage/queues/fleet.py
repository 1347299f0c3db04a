"""The models that the cluster has, and which of them a request could use."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from moorage.model.devices import Device
from moorage.model.queues import WHOLE
from moorage.model.requests import Request
from moorage.placement.ledger import Ledger
from moorage.placement.quotas import Build
from moorage.queues.sizes import could_serve, least_size

Options = tuple[dict[str, int], ...]  # For each kind of device that is asked for: the least size on each model.
_ANSWERS_KEPT = 16384


class Fleet:
    def __init__(self, ledger: Ledger) -> None:
        self.capacity: Counter[str] = Counter()  # Of healthy devices, by model.
        self.version = 0
        self._ledger = ledger
        self._rows: dict[Device, set[int]] = {}  # Where each sort of device is.
        self._options: dict[Request, Options] = {}
        for name in ledger.nodes:
            self.count(name, 1)

    @property
    def models(self) -> set[str]:
        return {device.model for device in self._rows}

    def count(self, name: str, sign: int) -> None:
        """Add (1) or remove (-1) a node's devices."""
        book = self._ledger.nodes.get(name)
        if book is None or not book.devices:
            return
        self.version += 1
        self._options.clear()
        for device in book.node.devices:
            self.capacity[device.model] += sign * WHOLE * device.healthy
        for sort in {replace(device, id="", index=0, numa=0) for device in book.node.devices}:
            rows = self._rows.setdefault(sort, set())
            rows ^= {book.row}
            if not rows:
                del self._rows[sort]

    def builds(self, model: str) -> frozenset[Build]:
        return frozenset((model, device.memory_mib) for device in self._rows if device.model == model)

    def options(self, request: Request) -> Options:
        """Only nodes that its rules allow count, so a node selector narrows the models as a model selector does."""
        if not request.asks:
            return ()
        if (options := self._options.get(request)) is None:
            if len(self._options) >= _ANSWERS_KEPT:
                self._options.clear()
            options = self._options[request] = self._find_options(request)
        return options

    def _find_options(self, request: Request) -> Options:
        allowed = set(np.flatnonzero(self._ledger.could_admit(request)).tolist())
        sorts = [device for device, rows in self._rows.items() if not rows.isdisjoint(allowed)]
        options = []
        for kind in dict.fromkeys(ask.kind for ask in request.asks):
            sizes: dict[str, int] = {}
            for device in sorts:
                if asks := [ask for ask in request.asks if ask.kind == kind and could_serve(device, ask)]:
                    size = max(least_size(device, asks), 1)
                    sizes[device.model] = min(size, sizes.get(device.model, size))
            options.append(dict(sorted(sizes.items())))
        return tuple(options)
