"""Which instance a pod belongs to, and what the API server's records say about it as a member."""

from collections.abc import Mapping

import msgspec

from moorage.dialects import native, objects
from moorage.dialects.asks import read_asks
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.gangs import jobset, leaderworkerset
from moorage.dialects.gangs.owners import Owners
from moorage.dialects.gangs.ranks import read_rank_and_role
from moorage.dialects.gangs.topologies import read_topology
from moorage.dialects.gangs.values import derived_name, marked, whole_number
from moorage.dialects.instances import keys
from moorage.dialects.lists import quoted
from moorage.dialects.vendors import ASCEND_310P, ASCEND_910, ASCEND_950, VNPU, is_ascend
from moorage.inputs.json_text import MALFORMED
from moorage.model.devices import Kind
from moorage.model.errors import InvalidInput
from moorage.model.gangs import NODE_LEVEL
from moorage.model.instances import Chip, Member

_USUAL_LEVELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/rack")
_JOB_IN_JOBSET = "jobset.sigs.k8s.io/job-global-index"
_SUPER_POD_CHIPS = "sp-block"
_HOST_IS_SERVER = "onePodOneNode"
_CARD_TYPE, _DUO = "infer-card-type", "card-300i-duo"  # A node label.
_UNKNOWN = "-1"
_NO_OWNERS = Owners(installed=lambda _kind: False)


class _ListedChip(msgspec.Struct):
    device_id: str
    device_ip: str = ""
    super_device_id: str = ""


class _Configuration(msgspec.Struct):
    pod_name: str
    devices: list[_ListedChip]


def instance_name(metadata: objects.Metadata) -> str | None:
    """The pod's Instance object. Each group of a LeaderWorkerSet but the first has a copy of the one that it names."""
    labels = metadata.labels
    if not (name := labels.get(keys.INSTANCE)):
        return None
    group = labels.get(leaderworkerset.GROUP_INDEX, "0")
    return name if group == "0" else derived_name(f"{name}-{group}", keys.INSTANCE, name, group)


def read_member(pod: objects.Pod, node_labels: Mapping[str, str], catalog: Catalog = DEFAULT_CATALOG) -> Member:
    """Raises InvalidInput, naming the label or annotation."""
    metadata = pod.metadata
    claims = [claim] if (claim := leaderworkerset.read(metadata, _NO_OWNERS)) else []
    index, template = read_rank_and_role(metadata, claims)
    if template and (job := whole_number(metadata.labels.get(_JOB_IN_JOBSET))) is not None:
        template = f"{job:05}"  # The order in which the JobSet lists its Jobs.
    levels = [level.key for level in read_topology(metadata.annotations, claims, 1).levels if level.key != NODE_LEVEL]
    if not levels and (exclusive := metadata.annotations.get(jobset.EXCLUSIVE)):
        levels = [exclusive]
    kind, devices = _devices(pod, catalog)
    vendor = "" if kind is None else "ascend" if is_ascend(kind) or kind == VNPU else kind.name
    return Member(
        uid=metadata.uid,
        name=metadata.name,
        node=pod.spec.node_name,
        ip=pod.status.pod_ip,
        host_ip=pod.status.host_ip,
        index=index,
        template=template,
        replicated_job=metadata.labels.get(jobset.REPLICATED_JOB, "") if template else "",
        domains=tuple(node_labels.get(key, "") for key in levels or _USUAL_LEVELS),
        vendor=vendor,
        devices=devices,
        chips=_chips(metadata) if vendor == "ascend" and kind != ASCEND_950 else (),  # A 950 uses no 1.x table.
        chips_expected=kind == ASCEND_910 or (kind == ASCEND_310P and node_labels.get(_CARD_TYPE) == _DUO),
        chips_per_super_pod=_super_pod_chips(metadata),
        host_is_server=marked(metadata, _HOST_IS_SERVER) == "true",
    )


def _devices(pod: objects.Pod, catalog: Catalog) -> tuple[Kind | None, int]:
    """The kind and count for the container that runs the engine."""
    annotations, names = pod.metadata.annotations, [container.name for container in pod.spec.containers]
    if (named := annotations.get(keys.LAUNCH)) and named not in names:
        raise InvalidInput(f"annotation {keys.LAUNCH} is {quoted(named)}. Use one of {', '.join(names)}.")
    engines = [named] if named else names
    if (ask := next((ask for ask in read_asks(pod, catalog) if ask.container in engines), None)) is None:
        return None, 0
    granted = native.read_grant(annotations[native.GRANT]).get(ask.container) if native.GRANT in annotations else None
    return ask.kind, len(granted) if granted else ask.count


def _chips(metadata: objects.Metadata) -> tuple[Chip, ...]:
    # Operators can rename the annotation, so it is known by its contents. One that names another pod is a stale copy.
    for text in (text for text in metadata.annotations.values() if '"pod_name"' in text):
        try:
            listed = msgspec.json.decode(text, type=_Configuration)
        except MALFORMED:
            continue
        if listed.pod_name == metadata.name:
            return tuple(
                Chip(chip.device_id, _known(chip.device_ip), _known(chip.super_device_id)) for chip in listed.devices
            )
    return ()


def _known(text: str) -> str:
    return "" if text == _UNKNOWN else text


def _super_pod_chips(metadata: objects.Metadata) -> int:
    if (text := marked(metadata, _SUPER_POD_CHIPS)) is None:
        return 0
    if not (chips := whole_number(text)):
        raise InvalidInput(f"annotation {_SUPER_POD_CHIPS} is {quoted(text)}. Use a number of chips, 1 or more.")
    return chips
