"""Adds up what HAMi's and volcano-xpu's annotations give away. It uses none of Moorage's codecs."""

import json
from collections import Counter

from tests.support.device_plugins import ASCEND, MIG, NVIDIA, XPU, annotations_of, cards_in, count_of
from tests.support.manifests import containers_of

# AI cores and AI CPUs, of the templates and chips that the tests use.
_UNITS = {
    "vir05_1c_16g": (5, 1),
    "vir10_3c_32g": (10, 3),
    "t5": (5, 1),
    "t10a": (10, 2),
    "t10b": (10, 3),
    "full": (20, 7),
}


def overbooked(nodes, pods):
    """{(device, measure): (used, limit)} wherever more is used than there is."""
    limits = Counter()
    for node in nodes:
        limits.update(_capacity(node))
    return {key: (used, limits[key]) for key, used in usage(pods).items() if used > limits[key]}


def usage(pods):
    total = Counter()
    for pod in pods:
        if pod["spec"].get("nodeName") and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
            total += _peak(pod) + _templates(pod)
    return total


def _capacity(node):
    written, limits = annotations_of(node), Counter()
    for plugin in (NVIDIA, *ASCEND.values()):
        for card in json.loads(written.get(plugin.register, "[]")):
            # A MIG profile's cores are rounded up, so there the slices are the limit.
            cores = 107 if card.get("mode") == "mig" else card["devcore"]
            limits += _of(card["id"], slots=card["count"], mib=card["devmem"], cores=cores) + _units(card["id"], "full")
            limits += Counter((card["id"], f"slice {index}") for index in range(7))
    for _, die, slots, mib, *_ in cards_in(written.get(XPU.register, "")):
        limits += _of(die, slots=int(slots), mib=int(mib), cores=100) + _units(die, "full")
        limits += Counter((die, f"vid {index}") for index in range(int(slots)))
    return limits


def _peak(pod):
    """A plain init container runs beside only the sidecars before it, and counts until all such have ended."""
    statuses = pod.get("status", {}).get("initContainerStatuses", [])
    ended = {status["name"] for status in statuses if status["state"].get("terminated", {}).get("exitCode") == 0}
    plain = {init["name"] for init in pod["spec"].get("initContainers", []) if init.get("restartPolicy") != "Always"}
    peak, lasting = Counter(), Counter()
    for name, used in _by_container(pod).items():
        if name not in plain:
            lasting += used
        elif not plain <= ended:
            peak |= lasting + used
    return peak | lasting


def _by_container(pod):
    written, containers = annotations_of(pod), containers_of(pod)
    used = {container["name"]: Counter() for container in containers}
    for plugin in (NVIDIA, *ASCEND.values(), XPU):
        asking = [container["name"] for container in containers if count_of(container, plugin.resource)]
        segments = list(filter(None, map(cards_in, written.get(plugin.record, "").split(";"))))
        assert len(segments) == len(asking), f"{pod['metadata']['name']} is bound with no record of its devices"
        for name, cards in zip(asking, segments, strict=True):
            for card in cards:
                if plugin is XPU:
                    _, die, _, mib, cores, vid, template = card
                    used[name] += _of(die, slots=1, mib=int(mib), cores=int(cores), **{f"vid {vid}": 1})
                    used[name] += _units(die, template)
                else:
                    used[name] += _of(card[0], slots=1, mib=int(card[2]), cores=int(card[3]))
    for instance in json.loads(written.get(MIG) or "[]"):
        start, size = instance["placement"]["start"], instance["placement"]["size"]
        slices = Counter((instance["gpuUUID"], f"slice {index}") for index in range(start, start + size))
        used[containers[instance["containerIndex"]]["name"]] += slices
    return used


def _templates(pod):
    chips = [chip for plugin in ASCEND.values() for chip in json.loads(annotations_of(pod).get(plugin.resource, "[]"))]
    return sum((_units(chip["UUID"], chip.get("temp")) for chip in chips), Counter())


def _units(device, template):
    return _of(device, ai_cores=_UNITS[template][0], ai_cpus=_UNITS[template][1]) if template else Counter()


def _of(device, **amounts):
    return Counter({(device, measure): amount for measure, amount in amounts.items()})
