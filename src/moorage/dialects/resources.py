"""What a pod takes of its node, by Kubernetes' arithmetic."""

from collections.abc import Iterator

from moorage.dialects import objects, quantity
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.model.devices import Role
from moorage.model.nodes import CPU, MEMORY, PODS
from moorage.model.rules import HostPort

RESIZE_PENDING = "PodResizePending"


def containers(spec: objects.PodSpec) -> Iterator[tuple[objects.Container, Role]]:
    """In start order."""
    for container in spec.init_containers:
        yield container, Role.SIDECAR if container.restart_policy == "Always" else Role.INIT
    for container in spec.containers:
        yield container, Role.APP


def node_resources(pod: objects.Pod, catalog: Catalog = DEFAULT_CATALOG) -> dict[str, int]:
    """The pod's peak of each resource, its overhead and its pod slot. Shares of devices are not node resources."""
    running: dict[str, int] = {}
    starting: dict[str, int] = {}
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    sized = {status.name: status for status in statuses if status.resources}
    pending = pod.condition(RESIZE_PENDING) if sized else None
    infeasible = pending is not None and pending.reason == "Infeasible"
    for container, role in containers(pod.spec):
        wanted = _requests(container.resources, catalog)
        if role is Role.INIT:
            _raise_to(starting, {name: amount + running.get(name, 0) for name, amount in wanted.items()})
            continue
        if status := sized.get(container.name):
            wanted = _while_resizing(status, wanted, catalog, infeasible=infeasible)
        for name, amount in wanted.items():
            running[name] = running.get(name, 0) + amount
    _raise_to(running, starting)
    if pod.spec.resources:
        for name, amount in _amounts(pod.spec.resources.requests, catalog).items():
            if name in (CPU, MEMORY) or name.startswith("hugepages-"):
                running[name] = amount
    for name, amount in _amounts(pod.spec.overhead, catalog).items():
        running[name] = running.get(name, 0) + amount
    running[PODS] = 1
    return {name: amount for name, amount in sorted(running.items()) if amount}


def host_ports(spec: objects.PodSpec) -> tuple[HostPort, ...]:
    return tuple(
        HostPort(port.host_port, port.protocol, "" if port.host_ip == "0.0.0.0" else port.host_ip)
        for container, role in containers(spec)
        if role is not Role.INIT
        for port in container.ports
        if port.host_port > 0
    )


def _requests(resources: objects.Resources | None, catalog: Catalog) -> dict[str, int]:
    # The API server fills missing requests from limits, but only once a pod is stored.
    return _amounts(resources.limits | resources.requests, catalog) if resources else {}


def _amounts(quantities: objects.Quantities, catalog: Catalog) -> dict[str, int]:
    return {name: quantity.amount(name, text) for name, text in quantities.items() if not catalog.sizes_a_share(name)}


def _while_resizing(
    status: objects.ContainerStatus, wanted: dict[str, int], catalog: Catalog, *, infeasible: bool
) -> dict[str, int]:
    """Until a resize is done, a container holds the larger of its old and new sizes."""
    held = _amounts(status.resources.requests if status.resources else {}, catalog)
    _raise_to(held, _amounts(status.allocated_resources, catalog))
    if infeasible:
        return {name: amount for name, amount in wanted.items() if name not in (CPU, MEMORY)} | held
    _raise_to(wanted, held)
    return wanted


def _raise_to(amounts: dict[str, int], floors: dict[str, int]) -> None:
    for name, floor in floors.items():
        amounts[name] = max(amounts.get(name, 0), floor)
