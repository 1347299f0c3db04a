"""What pods and reservations hold, worked out from their manifests with none of the product's code.

Devices, nodes, quotas and queues are all meters, so one comparison checks them all.
"""

import json
from collections import Counter
from typing import NamedTuple

from tests.support.hami import REGISTER
from tests.support.manifests import GRANT, INVENTORY

GANG, SEAT = "moorage.dev/gang", "moorage.dev/seat"
WHOLE = 1_000_000  # A device, to a queue.


class Meter(NamedTuple):
    sort: str  # device, node, quota or queue.
    name: str
    unit: str  # For a queue, a model.


class Device(NamedTuple):
    id: str
    model: str
    mib: int
    cores: int
    slots: int


class Holding(NamedTuple):
    namespace: str
    node: str
    millicores: int
    stages: list  # What it holds at different times, each a list of (device id, MiB, cores).
    in_group: bool = False


def devices_of(node):
    annotations = node["metadata"].get("annotations", {})
    if REGISTER in annotations:
        cards = json.loads(annotations[REGISTER])
        return [Device(c["id"], c["type"], c["devmem"], c["devcore"], c["count"]) for c in cards]
    listed = json.loads(annotations.get(INVENTORY) or '{"devices": []}')["devices"]
    return [Device(d["id"], d["model"], d["memoryMiB"], d.get("cores", 100), d["slots"]) for d in listed]


def node_of(pod):
    return pod["spec"].get("nodeName", "")


def has_ended(pod):
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_waiting(pod):
    return not (node_of(pod) or has_ended(pod))


def millicores(quantity):
    return int(quantity[:-1]) if quantity.endswith("m") else round(1000 * float(quantity))


def millicores_of(pod):
    """Only its main containers ask for any."""
    return sum(millicores(c.get("resources", {}).get("limits", {}).get("cpu", "0")) for c in pod["spec"]["containers"])


def holding_of(pod):
    """None unless it is on a node. No simulated pod has a sidecar."""
    if not pod or not node_of(pod) or has_ended(pod):
        return None
    annotations, status = pod["metadata"].get("annotations", {}), pod.get("status", {})
    granted = json.loads(annotations[GRANT])["containers"] if GRANT in annotations else {}
    ended = [each["name"] for each in status.get("initContainerStatuses", ())]
    stages = [[c] for c in pod["spec"].get("initContainers", ()) if c["name"] not in ended] + [
        pod["spec"]["containers"]
    ]
    shares = [
        [(s["id"], s["memoryMiB"], s["cores"]) for c in stage for s in granted.get(c["name"], ())] for stage in stages
    ]
    return Holding(pod["metadata"]["namespace"], node_of(pod), millicores_of(pod), shares, bool(annotations.get(SEAT)))


def holding_in(booking, *, in_group):
    """The same of an entry in the scheduler's ledger, which is the only record of most reservations."""
    stages = {}
    for grant in booking.grants:
        stage = stages.setdefault(grant.container if grant.role.name == "INIT" else "", [])
        stage += [(share.device, share.memory_mib, share.cores) for share in grant.shares]
    namespace, cpu = booking.account.namespace if booking.account else "", dict(booking.resources).get("cpu", 0)
    return Holding(namespace, booking.node, cpu, list(stages.values()), in_group)


def charges(holding, devices, queues):
    """By meter. `devices` are by id, and `queues` gives a namespace's queue and that one's ancestors."""
    charged = Counter()
    for stage in holding.stages:
        now = Counter()
        for id, mib, cores in stage:
            alone = cores >= devices[id].cores and not holding.in_group
            now[Meter("device", id, "tenants")] += devices[id].slots if alone else 1
            for unit, amount in (("MiB", mib), ("cores", cores)):
                now[Meter("device", id, unit)] += amount
                now[Meter("quota", holding.namespace, unit)] += amount
        charged |= now
    for id in [meter.name for meter in charged if meter.unit == "tenants"]:
        device, size = devices[id], WHOLE * charged["device", id, "MiB"] // devices[id].mib
        # A group counts as its bundles. Those hold as much of a device's cores as of its memory, which adds up.
        if not holding.in_group:
            size = max(size, WHOLE * charged["device", id, "cores"] // device.cores)
        for queue in queues.get(holding.namespace, ()):
            charged[Meter("queue", queue, device.model)] += size
    charged[Meter("node", holding.node, "millicores")] = holding.millicores
    return charged


def first_excess(added, used, limits):
    """A meter that `added` adds to, and that would then be over its limit."""
    over = (meter for meter, amount in added.items() if amount and used[meter] + amount > limits.get(meter, WHOLE**2))
    return next(over, None)
