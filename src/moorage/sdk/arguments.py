"""Checks a caller's arguments, and turns them into a Gang's spec. Every mistake is a ValueError."""

import hashlib
import math
import re
import secrets
from collections.abc import Mapping
from numbers import Real

import msgspec

from moorage.dialects import objects
from moorage.dialects.bundles import read_bundle
from moorage.dialects.gang_objects import check_tolerations
from moorage.dialects.names import NODE_ID_LABEL_KEY, is_dns_name, is_label_key
from moorage.dialects.writes import Body
from moorage.inputs.json_text import MALFORMED
from moorage.model.errors import InvalidInput, shortened
from moorage.model.gangs import MAX_GANG_SIZE, NODE_LEVEL, Level, Strategy, topology_of
from moorage.sdk.records import UNNAMED_PREFIX

_LONGEST_LABEL_VALUE = 63
_ACCELERATOR_KEY = "ray.io/accelerator-type"
_RACK_SCALE_ACCELERATORS = ("GB200", "GB300")
_TOLERATION_FIELDS = frozenset({"key", "operator", "value", "effect"})


def group_spec(
    bundles: object,
    strategy: object,
    bundle_label_selector: object,
    topology_strategy: object,
    repair_seconds: object,
    tolerations: object,
) -> Body:
    try:
        spec: Body = {
            "bundles": _bundles(bundles, bundle_label_selector),
            "topology": _topology(strategy, topology_strategy),
        }
        if tolerations is not None:
            spec["tolerations"] = _tolerations(tolerations)
    except InvalidInput as error:
        raise _mistake(str(error)) from None
    if repair_seconds is not None:
        spec["repairSeconds"] = seconds(repair_seconds, "repair_seconds")
        if spec["repairSeconds"] == math.inf:
            del spec["repairSeconds"]
    return spec


def is_detached(lifetime: object) -> bool:
    if lifetime not in (None, "detached"):
        raise _mistake(f"lifetime is {lifetime!r}. Use None or 'detached'.")
    return lifetime is not None


def seconds(value: object, field: str) -> float:
    number = _number(value)
    if number is None or not number >= 0:
        raise _mistake(f"{field} is {value!r}. Use a number of seconds, 0 or more.")
    return number


def check_namespace(namespace: object) -> None:
    if namespace is not None and not (
        isinstance(namespace, str) and _is_short_name(namespace) and "." not in namespace
    ):
        raise _mistake(f"namespace is {namespace!r}, which no Kubernetes namespace can be called.")


def object_name(name: object) -> str:
    """The group's own name where a label can hold it, since pods join by that. An unnamed group gets a new one."""
    if not isinstance(name, str) or not _is_unicode(name):
        raise _mistake(f"name is {name!r}. Use a string.")
    if not name:
        return UNNAMED_PREFIX + secrets.token_hex(16)
    if _is_short_name(name):
        return str(name)
    stem = "-".join(re.findall("[a-z0-9]+", name.lower()))[:40].rstrip("-") or "pg"
    return f"{stem}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _mistake(message: str) -> ValueError:
    return ValueError(shortened(message))


def _is_unicode(text: str) -> bool:
    """A lone surrogate, as in a file's name that was not UTF-8, cannot be sent."""
    return not any("\ud800" <= character <= "\udfff" for character in text)


def _is_short_name(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL_VALUE and is_dns_name(text)


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    try:
        return float(value)
    except OverflowError:
        return -math.inf if value < 0 else math.inf


def _bundles(bundles: object, selectors: object) -> list[Body]:
    if not isinstance(bundles, list) or not bundles:
        raise InvalidInput("bundles must be a list of one or more dicts, such as [{'CPU': 1}].")
    if len(bundles) > MAX_GANG_SIZE:
        raise InvalidInput(f"bundles has {len(bundles):,} entries, and the most is {MAX_GANG_SIZE:,}.")
    if selectors is None:
        selectors = [{}] * len(bundles)
    if not isinstance(selectors, list) or len(selectors) != len(bundles):
        raise InvalidInput(f"bundle_label_selector must be a list of {len(bundles)} dicts, one for each bundle.")
    written: list[Body] = []
    for index, (bundle, selector) in enumerate(zip(bundles, selectors, strict=True)):
        resources_field, selector_field = f"bundles[{index}]", f"bundle_label_selector[{index}]"
        resources = _resources(bundle, resources_field)
        if not isinstance(selector, Mapping):
            raise InvalidInput(f"{selector_field} is {selector!r}. Use a dict from labels to values.")
        body = {"resources": resources} | ({"labelSelector": dict(selector)} if selector else {})
        if written[-1:] != [body]:  # Most groups repeat one bundle.
            read_bundle(resources, selector, resources_field=resources_field, selector_field=selector_field)
        written.append(body)
    accelerators = {selector.get(_ACCELERATOR_KEY) for selector in selectors}
    for accelerator in _RACK_SCALE_ACCELERATORS:
        if accelerator in accelerators and len(accelerators) > 1:
            raise InvalidInput(
                f"bundle_label_selector sets {_ACCELERATOR_KEY} to {accelerator} for only some bundles. Set it for all."
            )
    return written


def _resources(bundle: object, field: str) -> Body:
    if not isinstance(bundle, Mapping):
        raise InvalidInput(f"{field} is {bundle!r}. Use a dict from resources to amounts, such as {{'CPU': 1}}.")
    resources = {}
    for key, value in bundle.items():
        if (number := _number(value)) is None:
            raise InvalidInput(f"{field}.{key} is {value!r}. Use a number.")
        resources[key] = int(number) if number.is_integer() else number
    return resources


def _topology(strategy: object, by_label: object) -> list[Body]:
    if by_label is None:
        levels = [Level(NODE_LEVEL, Strategy.PACK if strategy is None else _strategy(strategy, "strategy"))]
    elif strategy is not None:
        raise InvalidInput(
            f"strategy and topology_strategy exclude each other. Give the nodes' under the key {NODE_ID_LABEL_KEY!r}."
        )
    elif not isinstance(by_label, Mapping):
        raise InvalidInput(f"topology_strategy is {by_label!r}. Use a dict from node labels to strategies.")
    else:
        levels = sorted((_level(*entry) for entry in by_label.items()), key=lambda level: level.key == NODE_LEVEL)
    try:
        topology_of(levels)
    except InvalidInput as error:
        raise InvalidInput(f"topology_strategy {error}") from None
    return [{"key": level.key, "strategy": level.strategy.value} for level in levels]


def _level(key: str, strategy: object) -> Level:
    if not is_label_key(key):
        raise InvalidInput(f"topology_strategy has the key {key!r}, which no label can have.")
    return Level(NODE_LEVEL if key == NODE_ID_LABEL_KEY else key, _strategy(strategy, f"topology_strategy[{key!r}]"))


def _strategy(value: object, field: str) -> Strategy:
    if not isinstance(value, str) or value not in Strategy.__members__:
        raise InvalidInput(f"{field} is {value!r}. Use one of {', '.join(Strategy)}.")
    return Strategy(value)


def _tolerations(tolerations: object) -> list[dict[str, str]]:
    try:
        written = msgspec.convert(tolerations, list[dict[str, str]])
        msgspec.json.encode(written)
    except MALFORMED as error:
        raise InvalidInput(f"tolerations must be a list of dicts of strings, as in a pod: {error}.") from None
    for index, toleration in enumerate(written):
        if unknown := toleration.keys() - _TOLERATION_FIELDS:
            raise InvalidInput(
                f"tolerations[{index}] has the key {min(unknown)!r}. Use key, operator, value or effect."
            )
    check_tolerations([objects.Toleration(**toleration) for toleration in written], "tolerations")
    return written
