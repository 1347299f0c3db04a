"""HAMi's words for how nodes and devices are chosen."""

import re
from collections.abc import Mapping

from moorage.dialects.amounts import comma_list
from moorage.dialects.hami import keys
from moorage.model.errors import InvalidInput
from moorage.model.requests import DeviceKey, DevicePolicy, Policy

_MUTEX = "mutex"
_TOPOLOGY = "topology-aware"
_SORT_KEYS = {"binpack": DeviceKey.BINPACK, "spread": DeviceKey.SPREAD, "numa": DeviceKey.NUMA}
_WEIGHT = re.compile(r"\s*(slot|core|memory)\s*=\s*\+?([0-9]{1,6})\s*")


def read_node_policy(annotations: Mapping[str, str]) -> Policy | None:
    if not (text := annotations.get(keys.NODE_POLICY)):
        return None
    return Policy.SPREAD if text.strip() == "spread" else Policy.BINPACK


def read_device_policy(annotations: Mapping[str, str]) -> DevicePolicy | None:
    words, weights = _words(annotations.get(keys.DEVICE_POLICY, "")), annotations.get(keys.WEIGHTS)
    if weights is None:
        return DevicePolicy(_keys(words)) if words else None
    return DevicePolicy(_keys(words), _weights(weights))


def read_device_keys(text: str) -> tuple[DeviceKey, ...]:
    """For a flag, where a word that is not known is a mistake. In a pod's annotation it is passed over."""
    words = _words(text)
    for word in words:
        if word == _MUTEX:
            raise InvalidInput(f"{_MUTEX} is for single pods. Put it in their annotation {keys.DEVICE_POLICY}.")
        if word not in _SORT_KEYS and word != _TOPOLOGY:
            raise InvalidInput(f"{word!r} is not a device policy. Use {', '.join(_SORT_KEYS)} or {_TOPOLOGY}.")
    return _keys(words)


def wants_devices_alone(annotations: Mapping[str, str]) -> bool:
    text = annotations.get(keys.DEVICE_POLICY)
    return text is not None and _MUTEX in comma_list(text)


def _words(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(","))))


def _keys(words: list[str]) -> tuple[DeviceKey, ...]:
    if not words:
        return ()
    if words == [_MUTEX]:
        return (DeviceKey.FEWEST_TENANTS, DeviceKey.NUMA)
    order = [_SORT_KEYS[word] for word in words if word in _SORT_KEYS] or [DeviceKey.SPREAD]
    # A single word breaks ties by NUMA node. A list does so only if it says so.
    ties = [DeviceKey.NUMA] if len(words) == 1 else []
    links = [DeviceKey.LINKS] if _TOPOLOGY in words else []
    return tuple(dict.fromkeys(links + order + ties))


def _weights(text: str) -> tuple[int, int, int]:
    items = [_WEIGHT.fullmatch(item) for item in text.split(",")]
    weights = {item[1]: int(item[2]) for item in items if item}
    if len(items) != 3 or len(weights) != 3 or not any(weights.values()):
        raise InvalidInput(
            f"annotation {keys.WEIGHTS} is {text!r}. "
            "Give each of the three a whole number below a million, not all 0, as in slot=1,core=1,memory=3."
        )
    return weights["slot"], weights["core"], weights["memory"]
