"""The bodies of kube-scheduler's extender protocol and of HAMi's /refit. Go matches field names in any case."""

from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from moorage.dialects import objects
from moorage.dialects.catalog import Catalog
from moorage.dialects.pods import read_request
from moorage.dialects.writes import Body
from moorage.model.errors import InvalidInput
from moorage.model.requests import Request
from moorage.model.rules import NodeRules, Toleration

T = TypeVar("T")

MAX_NODES = 100_000  # In one call.
LARGEST_PART_BYTES = 8 * 2**20  # A pod, a node, or the list of names.

_ANY_NODE = NodeRules(tolerations=(Toleration(),))


class FilterCall(Struct, frozen=True):
    pod: objects.Pod
    names: list[str] | None
    nodes: list[Raw] | None  # Whole objects, as an autoscaler sends them for a simulation.


class BindCall(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    node: str


class RefitCall(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    node: str
    container_index: int  # Init containers come first.
    container_name: str
    device_type: str
    allowed: list[str]


class _NodeList(Struct):
    items: list[Raw] | None = None


class _Fields:
    def __init__(self, body: bytes) -> None:
        self._fields = {name.lower(): raw for name, raw in _decode(body, dict[str, Raw], "the body").items()}

    def optional(self, name: str, type: type[T], *, any_size: bool = False) -> T | None:
        read = _decode if any_size else decode
        raw = self._fields.get(name.lower())
        return None if raw is None or (len(raw) == 4 and bytes(raw) == b"null") else read(raw, type, name)

    def required(self, name: str, type: type[T]) -> T:
        if (value := self.optional(name, type)) is None or value == "":
            raise InvalidInput(f"the body has no {name}")
        return value


def decode(raw: Raw, type: type[T], what: str) -> T:
    if len(raw) > LARGEST_PART_BYTES:
        raise InvalidInput(f"{what} is larger than the limit of {LARGEST_PART_BYTES // 2**20} MiB")
    return _decode(raw, type, what)


def _decode(raw: bytes | Raw, type: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(raw, type=type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"{what} cannot be read: {error}") from None
    except RecursionError:
        raise InvalidInput(f"{what} cannot be read: it is nested too deeply") from None


def read_filter(body: bytes) -> FilterCall:
    fields = _Fields(body)
    nodes = fields.optional("Nodes", _NodeList, any_size=True)
    call = FilterCall(
        fields.required("Pod", objects.Pod),
        fields.optional("NodeNames", list[str]),
        None if nodes is None else nodes.items or [],
    )
    if call.names is None and call.nodes is None:
        raise InvalidInput("the body has neither NodeNames nor Nodes")
    if max(len(call.names or ()), len(call.nodes or ())) > MAX_NODES:
        raise InvalidInput(f"the body has more than the limit of {MAX_NODES:,} nodes")
    return call


def read_bind(body: bytes) -> BindCall:
    fields = _Fields(body)
    return BindCall(*(fields.required(name, str) for name in ("PodNamespace", "PodName", "PodUID", "Node")))


def read_refit(body: bytes) -> RefitCall:
    fields = _Fields(body)
    namespace, name, uid, node = (
        fields.required(key, str) for key in ("podNamespace", "podName", "podUID", "nodeName")
    )
    return RefitCall(
        namespace,
        name,
        uid,
        node,
        container_index=fields.optional("containerIndex", int) or 0,
        container_name=fields.optional("containerName", str) or "",
        device_type=fields.required("deviceType", str),
        allowed=fields.required("allowedDeviceUUIDs", list[str]),
    )


def request_without_rules(pod: objects.Pod, catalog: Catalog) -> Request:
    """kube-scheduler has applied the pod's rules already, including those that Moorage does not evaluate."""
    spec = pod.spec
    bare = objects.PodSpec(
        containers=spec.containers,
        init_containers=spec.init_containers,
        resources=spec.resources,
        overhead=spec.overhead,
    )
    return msgspec.structs.replace(read_request(objects.Pod(pod.metadata, bare), catalog), rules=_ANY_NODE)


def filter_result(
    *,
    names: list[str] | None = None,
    nodes: list[Raw] | None = None,
    failed: dict[str, str] | None = None,
    error: str = "",
) -> Body:
    listed: dict[str, Any] | None = None if nodes is None else {"metadata": {}, "items": nodes}
    return {
        "Nodes": listed,
        "NodeNames": names,
        "FailedNodes": failed,
        "FailedAndUnresolvableNodes": None,
        "Error": error,
    }
