"""Series that are read off the leader's state at each scrape."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from moorage.dialects.writes import Waiting
from moorage.model.gangs import State
from moorage.model.health import Phase
from moorage.placement.books import NodeBook
from moorage.placement.ledger import Ledger
from moorage.scheduler.healing.brake import Act
from moorage.scheduler.healing.healer import Healer
from moorage.scheduler.term import Term

_NODES_PER_STEP = 64


class Gauges(Collector):
    def __init__(self, current_term: Callable[[], Term | None]) -> None:
        self._current_term = current_term

    def collect(self) -> Iterator[GaugeMetricFamily]:
        term = self._current_term()
        yield GaugeMetricFamily("moorage_leader", "1 while this replica leads and has caught up.", int(bool(term)))
        if term is None:
            return
        cluster = term.cluster
        yield GaugeMetricFamily("moorage_nodes", "Nodes in the ledger.", len(term.engine.ledger.nodes))
        yield GaugeMetricFamily("moorage_unreadable_objects", "Nodes and pods with a bad record.", len(cluster.faults))
        unschedulable = sum(len(line.pods) for line in term.decider.lines.parked.values())
        pods = GaugeMetricFamily("moorage_pending_pods", "Pods that have no node yet.", labels=["state"])
        pods.add_metric(["queued"], len(term.decider.lines) - unschedulable)
        pods.add_metric(["unschedulable"], unschedulable)
        pods.add_metric(["invalid"], sum(isinstance(pod.need, Waiting) for pod in cluster.pending.values()))
        in_gangs = (member for gang in cluster.keeper.gangs.values() for member in gang.members.values())
        pods.add_metric(["gang"], sum(bool(member.request) and not member.node for member in in_gangs))
        pods.add_metric(["over-quota"], len(term.decider.rationing))
        pods.add_metric(["binding"], len(cluster.assumed))
        yield pods
        gangs = GaugeMetricFamily("moorage_gangs", "Gangs and placement groups.", labels=["state"])
        states = Counter(gang.state for gang in cluster.keeper.gangs.values() if gang.key in cluster.records.stored)
        for state in State:
            gangs.add_metric([state], states[state])
        yield gangs
        yield from _healing(term.healer)


def _healing(healer: Healer) -> Iterator[GaugeMetricFamily]:
    engaged = GaugeMetricFamily("moorage_brake_engaged", "1 while the brake holds something back.", labels=["act"])
    for act in Act:
        engaged.add_metric([act], int(act in healer.held))
    yield engaged
    yield GaugeMetricFamily("moorage_evictions_blocked", "Pods whose eviction is refused.", len(healer.evictor.blocked))
    phases = GaugeMetricFamily("moorage_devices_by_phase", "Devices that agents report on.", labels=["phase"])
    counts = healer.count_phases()
    for phase in Phase:
        phases.add_metric([phase], counts[phase])
    yield phases


class _Devices(Collector):
    def __init__(self) -> None:
        self._present: Counter[tuple[str, str, str]] = Counter()
        self._allocated: dict[tuple[str, str], float] = {}

    def add(self, book: NodeBook) -> None:
        for used in book.unclaimed().devices:
            model = (used.device.kind.name, used.device.model)
            self._present[(*model, "true" if book.is_open(used.device) else "false")] += 1
            self._allocated[model] = self._allocated.get(model, 0) + used.share_taken

    def collect(self) -> Iterator[GaugeMetricFamily]:
        devices = GaugeMetricFamily("moorage_devices", "Devices in the ledger.", labels=["vendor", "model", "usable"])
        for labels, count in self._present.items():
            devices.add_metric(labels, count)
        yield devices
        shares = GaugeMetricFamily("moorage_devices_allocated", "Devices' worth given out.", labels=["vendor", "model"])
        for model, share in self._allocated.items():
            shares.add_metric(model, share)
        yield shares


def device_text(ledger: Ledger) -> Iterator[bytes]:
    """The series that take a walk over every node. An empty piece is a chance to pause."""
    devices = _Devices()
    for done, book in enumerate(list(ledger.nodes.values()), 1):
        devices.add(book)
        if done % _NODES_PER_STEP == 0:
            yield b""
    yield generate_latest(devices)
