"""Bugs in the agent and in its fault model."""

from functools import partial

from moorage.agent.kubelet.desk import Desk
from moorage.agent.service import Agent
from moorage.agent.stock import Stock
from moorage.agent.tenants import Tenants
from moorage.health.faults import Faults
from moorage.health.idleness import Idleness
from moorage.health.node import NodeHealth
from moorage.placement.ledger import Ledger
from tests.simulation.planted.bug import Bug
from tests.simulation.traits import Traits

_agents = partial(Traits, agents=True, instances=False, faults=(), arrivals=(), racks=(1,), queues=False)
_resets = partial(_agents, ailments=("row-remap-pending", "Xid-119"), longest_gap_seconds=10)

BUGS = {
    "processes-do-not-delay-a-reset": Bug(
        "reset-in-use", Idleness.see_processes, "if processes == ():", "if processes is not None:", _resets()
    ),
    "a-permit-is-used-again": Bug(
        "reset-without-permit", NodeHealth.advance, 'f"{int(now * 1000)}-{state.requests}"', '"reset"', _resets()
    ),
    "a-reset-bars-no-start": Bug("start-during-reset", NodeHealth.bars_starts, "self._away(device)", '""', _resets()),
    "a-fault-bars-no-start": Bug(
        "start-on-bad-device",
        NodeHealth.bars_starts,
        "return verdict.reason",
        'return ""',
        _agents(ailments=("Xid-64",), often=("land_stray",)),
    ),
    "the-agent-trusts-the-grant": Bug(
        "containers-overcommit",
        Tenants._outfit,
        "if again or uid not in started:",
        "if again:",
        _agents(ailments=("Xid-31",), often=("land_stray",)),
    ),
    "slots-come-before-the-inventory": Bug(
        "bound-without-grant", Agent._refresh, "if self._may_offer:", "if True:", _agents(starts_cut_off=True)
    ),
    "closed-devices-take-work": Bug(
        "closed-device-granted",
        Ledger.set_node,
        "self.node_changes += 1",
        "if old and old.node.allocatable == node.allocatable: old.node = node; return True",
        _agents(ailments=("unlisted",), often=("add_pod",)),
    ),
    "missed-events-stay-missed": Bug(
        "bad-device-in-service",
        Faults.checkup,
        "in checkup.missed:",
        "in ():",
        _agents(ailments=("Xid-79",), often=("kill_agent",), longest_gap_seconds=1),
    ),
    "only-lost-devices-are-emptied": Bug(
        "pod-on-bad-device",
        Stock.inventory,
        "evict=not verdict.usable",
        "evict=item.lost",
        _agents(ailments=("Xid-79",), longest_gap_seconds=1),
    ),
    "a-reset-waits-for-a-pod-that-waits-for-it": Bug(
        "device-not-back",
        Tenants.busy_devices,
        " or uid in self._turned_away",
        "",
        _agents(ailments=("row-remap-pending",), often=("land_stray",), longest_gap_seconds=1),
    ),
    "nothing-restarts-on-a-withdrawn-device": Bug(
        "container-never-starts",
        NodeHealth.bars_starts,
        "if resident and",
        "if False and",
        _agents(ailments=("row-remap-pending",), often=("add_pod",), longest_gap_seconds=4),
    ),
    "only-listed-tickets-are-swept": Bug(
        "leaked-ticket", Desk.sweep, "self._route.tickets()", "{entry.ticket for entry in self._last_read}", _agents()
    ),
    "a-request-outlasts-its-reset": Bug(
        "leaked-reset",
        NodeHealth.report,
        'state.attempt else ""',
        'state.attempt else str(state.requests or "")',
        _resets(),
    ),
}
