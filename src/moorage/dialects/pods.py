"""Reads a pod: what it needs while it waits, and what it holds once it is bound."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from moorage.dialects import native, objects
from moorage.dialects.asks import read_asks
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.grants import NoRecord, read_grants
from moorage.dialects.hami import policies as hami
from moorage.dialects.pod_rules import read_presence
from moorage.dialects.resources import RESIZE_PENDING, containers, host_ports, node_resources
from moorage.dialects.rules import read_rules
from moorage.dialects.vendors import VNPU, Vendor
from moorage.dialects.xpu import asks as xpu
from moorage.inputs.json_text import MALFORMED
from moorage.model.devices import Ask, Grant, Role
from moorage.model.errors import InvalidInput
from moorage.model.nodes import MAX_AMOUNT
from moorage.model.requests import Amounts, Booking, DevicePolicy, Policy, Request
from moorage.model.rules import HostPort

POLICY = "moorage.dev/policy"

MAX_HOST_PORTS = 1024  # Each is compared with every port that a node has in use.
_MOST_REMEMBERED = 4096

_Reading = TypeVar("_Reading")
_Footprint = tuple[Amounts, tuple[HostPort, ...], Sequence[Vendor]]  # All that a pod holds, but for which devices.


class _BareSpec(objects.Wire):
    node_name: str = ""


class _BareStatus(objects.Wire):
    phase: object = ""


class _BarePod(objects.Wire):
    spec: _BareSpec
    status: _BareStatus | None = None


class PodReader:
    """`read_request` and `read_booking` for many pods. What like pods have in common is read once."""

    def __init__(self, catalog: Catalog = DEFAULT_CATALOG) -> None:
        self._catalog = catalog
        self._requests: dict[bytes, Request] = {}
        self._footprints: dict[bytes, _Footprint] = {}

    def request(self, pod: objects.Pod) -> Request:
        metadata, outputs = pod.metadata, self._catalog.output_keys
        # Many pods have label values of their own, which only rules between pods look at, and all have grants.
        has_rules = pod.spec.affinity or pod.spec.topology_spread_constraints
        wishes = [item for item in metadata.annotations.items() if item[0] != native.GRANT and item[0] not in outputs]
        key = _likeness(pod, (metadata.namespace, metadata.labels) if has_rules else [*metadata.labels], wishes)
        return self._requests.get(key) or _remember(self._requests, key, read_request(pod, self._catalog))

    def booking(self, pod: objects.Pod, likely: tuple[Grant, ...] = ()) -> Booking:
        """`likely` is what it was booked with. Checking that against its record is quicker than reading the record."""
        return _read_booking(pod, self._catalog, self._footprint, likely)

    def _footprint(self, pod: objects.Pod, catalog: Catalog) -> _Footprint:
        key = _likeness(pod)
        return self._footprints.get(key) or _remember(self._footprints, key, _read_footprint(pod, catalog))


def read_request(pod: objects.Pod, catalog: Catalog = DEFAULT_CATALOG) -> Request:
    """Raises InvalidInput, with the cure, for a pod that no change to the cluster could make placeable."""
    asks = read_asks(pod, catalog)
    resources = node_resources(pod, catalog)
    for name, amount in resources.items():
        if amount > MAX_AMOUNT:
            raise InvalidInput(f"the request for {name} is larger than any node can be. Check its unit.")
    if len(ports := host_ports(pod.spec)) > MAX_HOST_PORTS:
        raise InvalidInput(f"the pod has {len(ports):,} host ports, and the most is {MAX_HOST_PORTS:,}.")
    policy, device_policy = _foreign_policies(pod.metadata.annotations, asks)
    return Request(
        resources=tuple(resources.items()),
        asks=asks,
        rules=read_rules(pod.spec),
        ports=ports,
        policy=_read_policy(pod.metadata.annotations.get(POLICY)) or policy,
        device_policy=device_policy,
        presence=read_presence(pod),
    )


def read_booking(pod: objects.Pod, catalog: Catalog = DEFAULT_CATALOG) -> Booking:
    """Never raises: whatever cannot be read is booked as possibly in use."""
    return _read_booking(pod, catalog, _read_footprint)


def node_name_in(raw: bytes) -> str:
    """The node of a pod that cannot be decoded, if it names one and has not succeeded."""
    try:
        pod = msgspec.json.decode(raw, type=_BarePod)
    except MALFORMED:
        return ""
    return "" if pod.status and pod.status.phase == "Succeeded" else pod.spec.node_name


def _likeness(pod: objects.Pod, *more: object) -> bytes:
    """A digest of the spec and of any resize. Volumes are left out, since each pod's token has a name of its own."""
    status = pod.status
    sizes = (status.container_statuses, status.init_container_statuses)
    resize = pod.condition(RESIZE_PENDING) if any(sizes) else None
    parts = (replace(pod.spec, node_name="", volumes=()), sizes, resize, more)
    return hashlib.sha256(msgspec.json.encode(parts)).digest()


def _remember(readings: dict[bytes, _Reading], key: bytes, reading: _Reading) -> _Reading:
    if len(readings) >= _MOST_REMEMBERED:
        readings.clear()
    readings[key] = reading
    return reading


def _read_footprint(pod: objects.Pod, catalog: Catalog) -> _Footprint:
    resources = node_resources(pod, catalog)
    return tuple(resources.items()), host_ports(pod.spec), catalog.vendors_of(resources)


def _read_booking(
    pod: objects.Pod,
    catalog: Catalog,
    footprint: Callable[[objects.Pod, Catalog], _Footprint],
    likely: tuple[Grant, ...] = (),
) -> Booking:
    node, name = pod.spec.node_name, f"pod {pod.metadata.namespace}/{pod.metadata.name}"
    try:
        resources, ports, vendors = footprint(pod, catalog)
    except InvalidInput as error:
        return Booking(node=node, doubt=f"{name} cannot be read ({error})", closes_node=True)
    grants: tuple[Grant, ...] = ()
    doubt = ""
    if _is_all_it_holds(pod, vendors, likely):
        grants = likely
    elif vendors or native.GRANT in pod.metadata.annotations:
        try:
            grants = _still_running(pod, read_grants(pod, vendors, catalog))
        except NoRecord:
            doubt = f"{name} holds some and has no {native.GRANT} annotation"
        except InvalidInput as error:
            doubt = f"{name} holds some, but its {error}"
    return Booking(
        node=node,
        resources=resources,
        ports=ports,
        grants=grants,
        unnamed=tuple((vendor.kind, dict(resources)[vendor.count]) for vendor in vendors) if doubt else (),
        doubt=doubt if vendors else "",
        resident=any(owner.kind in ("DaemonSet", "Node") for owner in pod.metadata.owner_references),
    )


def _is_all_it_holds(pod: objects.Pod, vendors: Sequence[Vendor], grants: tuple[Grant, ...]) -> bool:
    """Only for the usual pod: one container has devices, of one vendor, and only Moorage has a record of them."""
    annotations = pod.metadata.annotations
    return (
        len(grants) == len(vendors) == len(pod.spec.containers) == 1
        and not (pod.spec.init_containers or annotations.get(vendors[0].record))
        and grants[0].family == vendors[0].family
        and annotations.get(native.GRANT) == native.write_grant(grants)
    )


def _read_policy(text: str | None) -> Policy | None:
    try:
        return None if text is None else Policy(text.strip().lower())
    except ValueError:
        raise InvalidInput(f"annotation {POLICY} is {text!r}. Use one of {', '.join(Policy)}.") from None


def _foreign_policies(annotations: Mapping[str, str], asks: Sequence[Ask]) -> tuple[Policy | None, DevicePolicy | None]:
    """They are for pods with devices, as under the schedulers that they come from."""
    if not (asks and annotations):
        return None, None
    if any(ask.kind == VNPU for ask in asks):
        return xpu.read_node_policy(annotations), xpu.read_device_policy(annotations)
    return hami.read_node_policy(annotations), hami.read_device_policy(annotations)


def _still_running(pod: objects.Pod, grants: tuple[Grant, ...]) -> tuple[Grant, ...]:
    if pod.spec.init_containers and _has_finished_init(pod):
        return tuple(grant for grant in grants if grant.role is not Role.INIT)
    return grants


def _has_finished_init(pod: objects.Pod) -> bool:
    done = {
        status.name
        for status in pod.status.init_container_statuses
        if status.state and status.state.terminated and status.state.terminated.exit_code == 0
    }
    return all(container.name in done for container, role in containers(pod.spec) if role is Role.INIT)
