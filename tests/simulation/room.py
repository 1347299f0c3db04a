"""First fit, with none of the product's code. It may miss a place, but one that it finds is real."""

from collections import Counter
from typing import NamedTuple

from tests.simulation.accounts import Holding, charges, first_excess, millicores_of
from tests.support.manifests import GPU, GPU_CORES, GPU_MEMORY


class Ask(NamedTuple):
    count: int
    mib: int = 0
    percent: int = 100  # Of the memory, if it names no amount.
    cores: int = 0


class Want(NamedTuple):
    namespace: str
    millicores: int
    asks: list  # One for each stage of its life.


def want_of(pod):
    """Of a pod with one main container."""
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    amounts = ({name: int(text) for name, text in c["resources"]["limits"].items()} for c in containers)
    asks = [Ask(a.get(GPU, 0), a.get(GPU_MEMORY, 0), cores=a.get(GPU_CORES, 0)) for a in amounts]
    return Want(pod["metadata"]["namespace"], millicores_of(pod), asks)


def want_of_bundle(namespace, bundle):
    gpus = bundle["resources"]["GPU"]
    percent = round(100 * min(gpus, 1))
    return Want(namespace, 1000 * bundle["resources"]["CPU"], [Ask(max(round(gpus), 1), 0, percent, percent)])


class Room:
    def __init__(self, meters, used):
        self._meters = meters
        self.used = used

    def place(self, want, node):
        """What it would hold there, or None."""
        stages, limits = [], self._meters.limits
        for ask in want.asks:
            shares = [(d.id, ask.mib or d.mib * ask.percent // 100, ask.cores) for d in self._meters.hardware[node]]
            stages.append([share for share in shares if self._has_room_for(*share)][: ask.count])
            if len(stages[-1]) < ask.count:
                return None
        holding = Holding(want.namespace, node, want.millicores, stages)
        return None if first_excess(self._charges(holding), self.used, limits) else holding

    def place_all(self, wants, nodes, *, apart):
        """Their nodes, or None. With `apart`, each has its own."""
        trial, chosen = Room(self._meters, Counter(self.used)), []
        for want in wants:
            places = (trial.place(want, node) for node in nodes if not (apart and node in chosen))
            if (holding := next(filter(None, places), None)) is None:
                return None
            trial.add(holding)
            chosen.append(holding.node)
        return chosen

    def add(self, holding):
        self.used.update(self._charges(holding))

    def without(self, holding):
        return Room(self._meters, self.used - self._charges(holding))

    def _has_room_for(self, id, mib, cores):
        device, used = self._meters.devices[id], self.used
        return (
            used["device", id, "MiB"] + mib <= device.mib
            and used["device", id, "cores"] + max(cores, 1) <= device.cores
            and used["device", id, "tenants"] < (1 if cores == device.cores else device.slots)
        )

    def _charges(self, holding):
        return charges(holding, self._meters.devices, self._meters.queues)
