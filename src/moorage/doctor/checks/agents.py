"""What offers each node's devices, and what it says of them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.dialects import health, objects
from moorage.dialects.catalog import Catalog
from moorage.doctor.facts import Facts, Site
from moorage.doctor.findings import Ailment, Finding, Status, known
from moorage.doctor.installation import Role
from moorage.doctor.objects import COMPONENT_LABEL, NAME_LABEL
from moorage.model.errors import InvalidInput
from moorage.model.health import Phase, Report

# The DaemonSets of other device plugins, by the start of the name of the kinds that they serve.
_PLUGINS = {
    "nvidia": re.compile(r"(nvidia(-gpu)?|hami|vgpu)-device-plugin(?!.*mps-control)"),
    "ascend": re.compile(r"ascend-device-plugin"),
}
NO_ACCELERATORS = Ailment(
    Status.WARNING,
    "no-accelerators",
    "No node has accelerators that Moorage knows.",
    "Run the agent or a device plugin on those that do. Check the agent's nodeSelector and tolerations.",
)
UNREADABLE = Ailment(
    Status.FAILED,
    "inventory-unreadable",
    "These nodes, or their lists of devices, cannot be read, so the devices are not used.",
    "Restart the node's agent or device plugin, which writes the list again.",
)
UNSERVED = Ailment(
    Status.WARNING,
    "node-unserved",
    "Nodes show signs of accelerators, and nothing offers any.",
    "Run the agent or a device plugin there, or mend the one that has stopped. Install the driver first.",
)
NO_SLOTS = Ailment(
    Status.FAILED,
    "no-slots",
    "The kubelet offers none of the slots in these nodes' inventories.",
    "Start the agent, and read its log. Its --plugin-dir must be the kubelet's, and a resource that it renames "
    "must be in the scheduler's --device-config.",
)
WRONG_SLOTS = Ailment(
    Status.WARNING,
    "slots-differ",
    "The kubelet's count of slots differs from the inventory's.",
    "If it lasts for more than a minute, remove any other device plugin from the node, and restart the agent.",
)
NO_AGENT = Ailment(
    Status.FAILED,
    "agent-unready",
    "Nodes have an inventory and no ready agent.",
    "Read the log of the node's agent pod. If there is none, check the DaemonSet's nodeSelector and tolerations. "
    "If another plugin serves the node now, remove the node's annotation moorage.dev/devices.",
)
CLOSED = Ailment(
    Status.FAILED,
    "devices-closed",
    "The agent has closed all of these nodes' devices, and not for a fault of theirs.",
    "Start the agent, or read its log: it has stopped, or cannot reach the driver or the kubelet.",
)
TWO_PLUGINS = Ailment(
    Status.FAILED,
    "two-plugins",
    "Two device plugins offer one resource, so the kubelet asks whichever registered last.",
    "Drain the node, and keep one of the DaemonSets off it. docs/migration.md has the order.",
)
OLD_REGISTER = Ailment(
    Status.WARNING,
    "two-registers",
    "Another plugin has registered the devices that the agent serves.",
    "Stop that plugin if it still runs on the node, and then run: kubectl annotate node NODE KEY-",
)
NOTICE = Ailment(
    Status.WARNING, "agent-notice", "Agents report problems.", "Mend what each says. The notice then goes by itself."
)
NEEDS_PERSON = Ailment(
    Status.WARNING,
    "device-needs-person",
    "Devices are out of service until a person acts.",
    "`moorage device list NODE` shows the faults. After the repair, run: moorage device clear NODE DEVICE",
)
GARBLED_HEALTH = Ailment(
    Status.WARNING,
    "health-unreadable",
    "These nodes' health reports cannot be read.",
    "Restart the node's agent, or use the `moorage` of the version that it runs.",
)


class _Slots(NamedTuple):
    resource: str
    offered: int  # By the kubelet.
    listed: int
    open: int  # A closed device may be offered, as a faulty one is, or not, as a chip that is split into vNPUs.


def inventories(facts: Facts) -> Iterator[Finding]:
    sites, catalog = facts.fleet.items, known(facts.catalog)
    faults = (f"{site.name}: {site.node.device_fault}" for site in sites if site.node.device_fault)
    yield from UNREADABLE.of([*facts.fleet.unreadable, *faults])
    yield from NO_ACCELERATORS.of([] if sites else [f"nodes seen: {len(known(facts.nodes).items):,}"])
    yield from UNSERVED.of(site.name for site in sites if not (site.node.devices or site.node.device_fault))
    counts = [(site, count) for site in sites for count in _slot_counts(site, catalog)]
    yield from NO_SLOTS.of(site.name for site, count in counts if count.open and not count.offered)
    yield from WRONG_SLOTS.of(
        f"{site.name}: {count.resource} is {count.offered:,}, and the inventory has {count.listed:,}"
        for site, count in counts
        if count.offered and not count.open <= count.offered <= count.listed
    )


def running(facts: Facts) -> Iterator[Finding]:
    sites = [site for site in facts.sites if site.has_inventory]
    yield from CLOSED.of(f"{site.name}: each {why}" for site in sites if (why := _why_all_closed(site)))
    if facts.running(Role.AGENT):
        yield from NO_AGENT.of(
            site.name for site in sites if not any(map(_is_ready_agent, facts.residents.get(site.name, ())))
        )


def alone(facts: Facts) -> Iterator[Finding]:
    vendors = known(facts.catalog).vendors
    yield from OLD_REGISTER.of(
        f"{site.name}: {vendor.register}"
        for site in facts.sites
        for vendor in vendors
        if vendor.register in site.annotations and any(device.kind == vendor.kind for device in site.own_devices)
    )
    yield from TWO_PLUGINS.of(
        f"{site.name}: {' and '.join(plugins)}"
        for site in facts.sites
        for vendor in _PLUGINS
        if len(plugins := _plugins(site, vendor, facts.residents.get(site.name, ()))) > 1
    )


def healthy(facts: Facts) -> Iterator[Finding]:
    yield from NOTICE.of(f"{site.name}: {site.node.notice}" for site in facts.sites if site.node.notice)
    reports = {site.name: _report(site) for site in facts.sites}
    yield from GARBLED_HEALTH.of(node for node, report in reports.items() if report is None)
    yield from NEEDS_PERSON.of(
        f"{node}: {id} {device.verdict.reason}".rstrip()
        for node, report in reports.items()
        for id, device in (report.devices.items() if report else ())
        if device.phase is Phase.NEEDS_PERSON
    )


def _slot_counts(site: Site, catalog: Catalog) -> Iterator[_Slots]:
    """A kind may go by several resource names, and one is enough."""
    devices, allocatable = site.own_devices, site.node.allocatable
    for kind in {device.kind for device in devices}:
        vendors = [vendor for vendor in catalog.vendors if vendor.kind == kind]
        for vendor in [vendor for vendor in vendors if allocatable.get(vendor.count)] or vendors:
            named = [d for d in devices if d.kind == kind and (not vendor.models or d.model in vendor.models)]
            listed, open = sum(d.slots for d in named), sum(d.slots for d in named if not d.closed)
            yield _Slots(vendor.count, allocatable.get(vendor.count, 0), listed, open)


def _report(site: Site) -> Report | None:
    try:
        return health.read_report(site.annotations.get(health.REPORT, ""))
    except InvalidInput:
        return None


def _why_all_closed(site: Site) -> str:
    """Faults and cordons are in the health report, so any other reason is the agent's own."""
    devices = site.own_devices
    if not all(device.closed for device in devices):
        return ""
    ailing = (_report(site) or Report()).devices
    return next((device.closed for device in devices if device.id not in ailing), "")


def _is_ready_agent(pod: objects.Pod) -> bool:
    labels, ready = pod.metadata.labels, pod.condition("Ready")
    is_agent = (labels.get(NAME_LABEL), labels.get(COMPONENT_LABEL)) == ("moorage", Role.AGENT)
    return is_agent and ready is not None and ready.status == "True"


def _plugins(site: Site, vendor: str, pods: Sequence[objects.Pod]) -> list[str]:
    others = {
        f"{pod.metadata.namespace}/{owner.name}"
        for pod in pods
        for owner in pod.metadata.owner_references
        if owner.kind == "DaemonSet" and _PLUGINS[vendor].search(owner.name)
    }
    return ["Moorage's agent"] * any(d.kind.name.startswith(vendor) for d in site.own_devices) + sorted(others)
