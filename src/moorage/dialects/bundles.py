"""Reads a placement group's bundles, which are written in Ray's terms, as the requests of pods."""

import math
from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from moorage.dialects import objects, quantity
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.names import NODE_ID_LABEL_KEY, is_dns_name, is_label_key, is_label_value
from moorage.dialects.pods import read_request
from moorage.dialects.rules import check_label_count
from moorage.dialects.vendors import Vendor
from moorage.model.errors import InvalidInput
from moorage.model.gangs import Bundle
from moorage.model.nodes import CPU, MAX_AMOUNT, PODS
from moorage.model.rules import NODE_NAME_KEY, Operator, Requirement

_CONTAINER = "main"


def read_bundle(
    resources: Mapping[str, object],
    selector: Mapping[str, object],
    tolerations: tuple[objects.Toleration, ...] = (),
    *,
    resources_field: str = "resources",
    selector_field: str = "labelSelector",
    catalog: Catalog = DEFAULT_CATALOG,
) -> Bundle:
    """Equal bundles are one object. The text of an error starts with one of the two fields' names."""
    check_label_count(selector, selector_field)
    limits = _quantities(resources, resources_field, catalog.nvidia)
    container = objects.Container(_CONTAINER, objects.Resources(limits=limits))
    spec = objects.PodSpec(containers=(container,), tolerations=tolerations)
    try:
        request = read_request(objects.Pod(objects.Metadata(), spec), catalog)
    except InvalidInput as error:
        raise InvalidInput(f"{resources_field} {str(error).removeprefix(f'container {_CONTAINER!r} ')}") from None
    requirements = [_requirement(key, text, selector_field) for key, text in selector.items()]
    rules = replace(request.rules, selector=tuple(sorted(requirements, key=lambda requirement: requirement.key)))
    limited = frozenset(name for name, _ in request.resources if name != PODS and name not in catalog.kinds_by_resource)
    return _first_equal(Bundle(replace(request, rules=rules), limited))


@lru_cache(maxsize=4096)
def _first_equal(bundle: Bundle) -> Bundle:
    return bundle


def _quantities(resources: Mapping[str, object], field: str, gpu: Vendor) -> objects.Quantities:
    quantities: objects.Quantities = {}
    written: dict[str, str] = {}
    for key, value in resources.items():
        if not is_label_key(key):
            raise InvalidInput(f"{field} has the key {key!r}. Use CPU, GPU, memory or a Kubernetes resource's name.")
        name = {"CPU": CPU, "GPU": gpu.count}.get(key, key)
        if name == PODS:
            raise InvalidInput(f"{field}.{key} cannot be reserved. Remove it: each bundle holds one pod slot.")
        if name in written:
            raise InvalidInput(f"{field}.{key} is the same resource as {written[name]}. Keep one.")
        written[name] = key
        text = _quantity(name, value, f"{field}.{key}")
        if quantity.parse(text):
            quantities[name] = text
    if not quantities:
        raise InvalidInput(f"{field} reserves nothing. Give at least one amount above 0.")
    gpus = quantity.parse(quantities.get(gpu.count, 0))
    if gpus.denominator == 1:
        return quantities
    if gpus > 1:
        raise InvalidInput(
            f"{field}.{written[gpu.count]} is {quantities[gpu.count]}. Use a whole number, or a fraction below 1."
        )
    percent = math.ceil(gpus * 100)
    return {gpu.memory_percent: percent, gpu.cores: percent, **quantities, gpu.count: 1}


def _quantity(name: str, value: object, field: str) -> str:
    too_large = InvalidInput(f"{field} is larger than any node can be. Check its unit.")
    if isinstance(value, int) and abs(value) > MAX_AMOUNT:
        raise too_large
    if isinstance(value, float):
        # Fifteen digits drop the noise of binary fractions, which rounding up would turn into a whole unit.
        text = str(int(value)) if value.is_integer() and abs(value) <= MAX_AMOUNT else f"{value:.15g}"
    else:
        text = str(value) if isinstance(value, int | str) else ""
    try:
        amount = quantity.amount(name, text)
    except InvalidInput:
        raise InvalidInput(f"{field} is {value!r}. Use a number, 0 or more, or a quantity such as 2Gi.") from None
    if amount > MAX_AMOUNT:
        raise too_large
    return text


def _requirement(key: str, text: object, field: str) -> Requirement:
    if not is_label_key(key):
        raise InvalidInput(f"{field} has the key {key!r}, which no label can have.")
    if isinstance(text, str):
        term = text.removeprefix("!")
        listed = term.startswith("in(") and term.endswith(")")
        values = {value.strip() for value in term[3:-1].split(",")} if listed else {term}
        names_node = key == NODE_ID_LABEL_KEY
        is_valid = is_dns_name if names_node else is_label_value
        if all(map(is_valid, values)) or not (term or names_node):  # A label's value may be empty.
            operator = Operator.IN if term == text else Operator.NOT_IN
            return Requirement(NODE_NAME_KEY if names_node else key, operator, tuple(sorted(values)))
    raise InvalidInput(f"{field}.{key} is {text!r}. Use x, !x, in(x,y) or !in(x,y), where x and y are label values.")
