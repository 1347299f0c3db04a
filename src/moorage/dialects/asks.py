"""Reads what each container asks of devices."""

from collections.abc import Mapping

from msgspec.structs import replace

from moorage.dialects import ascend, objects
from moorage.dialects.amounts import amounts_of, comma_list
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.hami import asks as hami
from moorage.dialects.resources import containers
from moorage.dialects.vendors import Protocol, is_ascend
from moorage.dialects.xpu import asks as xpu
from moorage.model.devices import Ask
from moorage.model.errors import InvalidInput

DEVICE_MODELS = "moorage.dev/device-models"
# In one pod. The work of placing it, and the size of its grant, grow with these.
MAX_CONTAINERS = 1024
MAX_ASKS = 128
MAX_DEVICES_ASKED = 4096


def read_asks(pod: objects.Pod, catalog: Catalog = DEFAULT_CATALOG) -> tuple[Ask, ...]:
    if len(pod.spec.containers) + len(pod.spec.init_containers) > MAX_CONTAINERS:
        raise InvalidInput(f"the pod has more than {MAX_CONTAINERS:,} containers. Split it.")
    asks = []
    annotations = pod.metadata.annotations
    for container, role in containers(pod.spec):
        amounts = amounts_of(container)
        try:
            ascend.refuse_ai_cores(amounts)
            for vendor in catalog.vendors_of(amounts):
                read = xpu.read_ask if vendor.protocol is Protocol.XPU else hami.read_ask
                if ask := read(container, role, amounts, vendor, annotations):
                    if is_ascend(ask.kind):
                        ascend.check_ask(ask, vendor, pod.metadata)
                    asks.append(_narrowed(ask, annotations) if DEVICE_MODELS in annotations else ask)
        except InvalidInput as error:
            raise InvalidInput(f"container {container.name!r} {error}") from None
        if len(asks) > MAX_ASKS:
            raise InvalidInput(f"more than {MAX_ASKS} containers ask for devices. Split the pod.")
    if len(asks) > 1 and sum(ask.count for ask in asks) > MAX_DEVICES_ASKED:
        raise InvalidInput(f"the containers ask for more than {MAX_DEVICES_ASKED:,} devices together. Split the pod.")
    return tuple(asks)


def _narrowed(ask: Ask, annotations: Mapping[str, str]) -> Ask:
    listed, possible = comma_list(annotations[DEVICE_MODELS]), ask.selector.models
    models = listed & possible if listed and possible else listed or possible
    if listed and not models:
        raise InvalidInput(f"asks for the model {min(possible)}, which the annotation {DEVICE_MODELS} rules out.")
    return replace(ask, selector=replace(ask.selector, models=models))
