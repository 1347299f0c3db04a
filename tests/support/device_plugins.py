"""A kubelet with HAMi's NVIDIA and Ascend device plugins and volcano-xpu's. It uses none of Moorage's codecs.

As on a real node, the kubelet tells a plugin only how many devices it wants. The plugin learns the pod from the lock.
"""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass

from moorage.kube.resources import NODES, PODS
from tests.support.manifests import containers_of

HAMI_LOCK, XPU_LOCK = "hami.io/mutex.lock", "vnpu/mutex.lock"
MIG = "hami.io/vgpu-mig-allocations"


class Refusal(Exception):
    """The plugin fails the pod."""


def require(condition, complaint):
    if not condition:
        raise Refusal(complaint)


def annotations_of(manifest):
    return manifest["metadata"].get("annotations", {})


def count_of(container, resource):
    return int(container.get("resources", {}).get("limits", {}).get(resource, 0))


def cards_in(segment):
    return [piece.split(",") for piece in segment.split(":") if "," in piece]


@dataclass(frozen=True)
class Plugin:
    word: str
    resource: str
    register: str
    work_list: str
    record: str
    lock: str = HAMI_LOCK
    phase: str = "hami.io/bind-phase"

    def allocate(self, node, pod, count):
        """One call from the kubelet: the cards that it gets, and the pod's changed annotations."""
        segments = annotations_of(pod).get(self.work_list, "").split(";")
        position = next((index for index, segment in enumerate(segments) if cards_in(segment)), None)
        require(position is not None, "the work list is empty")
        cards, segments[position] = cards_in(segments[position]), ""
        require(len(cards) == count, f"the kubelet wants {count} devices and the work list has {len(cards)}")
        rest = self.rewrite(segments)
        changes = {self.work_list: rest} | self.prepare(node, pod, position, cards)
        return cards, changes | ({} if self.word in rest else {self.phase: "success"})

    def rewrite(self, segments):
        return "".join(f"{segment};" for segment in segments)

    def registered(self, node, cards):
        known = {card["id"]: card for card in json.loads(annotations_of(node)[self.register])}
        for card in cards:
            require(len(card) >= 4 and card[2].isdigit() and card[3].isdigit(), f"{card} is malformed")
            require(card[0] in known and card[1] == self.word, f"{card} is no {self.word} card of this node")
        return [known[card[0]] for card in cards]


class Nvidia(Plugin):
    def prepare(self, node, pod, position, cards):
        instances = json.loads(annotations_of(pod).get(MIG) or "[]")
        places = {(instance["containerIndex"], instance["deviceIndex"]): instance for instance in instances}
        require(len(places) == len(instances), "two MIG allocations have the same indexes")
        for index, (card, known) in enumerate(zip(cards, self.registered(node, cards), strict=True)):
            require(int(card[2]), "a memory limit of 0 is no limit")
            if known.get("mode") != "mig":
                continue
            instance = places.get((position, index))
            require(instance and instance["gpuUUID"] == card[0], f"no MIG allocation has containerIndex {position}")
            offered = {profile["name"]: profile["placements"] for profile in known["migProfiles"]}
            require(instance["placement"] in offered.get(instance["profile"], ()), f"{instance} cannot be created")
            start = instance["placement"]["start"]
            instance |= {"migUUID": f"MIG-{card[0]}-{start}", "gpuInstanceID": start + 1, "computeInstanceID": 0}
        return {MIG: json.dumps(instances)} if instances else {}


class Ascend(Plugin):
    def prepare(self, node, pod, position, cards):
        self.registered(node, cards)
        require(annotations_of(pod).get("predicate-time", "").isdigit(), "there is no predicate-time")
        listed = [(chip["UUID"], chip["memory"]) for chip in json.loads(annotations_of(pod).get(self.resource, "[]"))]
        require(all((card[0], int(card[2])) in listed for card in cards), f"{self.resource} lacks {cards}")
        return {}


class Xpu(Plugin):
    def rewrite(self, segments):
        return ";".join(segments)

    def prepare(self, node, pod, position, cards):
        require(annotations_of(pod).get(self.phase) in ("allocating", "success"), "the pod is not being allocated")
        modes = {(chip[0], chip[1]): chip[7] for chip in cards_in(annotations_of(node)[self.register])}
        for card in cards:
            require(len(card) == 7 and card[2] == self.word, f"{card} is malformed")
            require(modes.get((card[0], card[1])) == ("hard" if card[6] else "soft"), f"{card} suits no chip here")
        return {}


def _lists(stem):
    return f"hami.io/{stem}-devices-to-allocate", f"hami.io/{stem}-devices-allocated"


NVIDIA = Nvidia("NVIDIA", "nvidia.com/gpu", "hami.io/node-nvidia-register", *_lists("vgpu"))
ASCEND = {
    word: Ascend(word, f"huawei.com/{word}", f"hami.io/node-register-{word}", *_lists(word))
    for word in ("Ascend910B3", "Ascend910C", "Ascend310P")
}
XPU = Xpu(
    "NPU",
    *(f"huawei.com/{key}" for key in ("vnpu-number", "node-vnpu-register", "vnpu-devices-to-allocate", "vnpu-ids-new")),
    lock=XPU_LOCK,
    phase="huawei.com/bind-phase",
)
PLUGINS = (NVIDIA, *ASCEND.values(), XPU)


class Kubelets:
    """Those of every node. `api` has `all` and `get`, and `patch` takes a merge patch to an object's section."""

    def __init__(self, api, patch):
        self.given = {}  # By pod and container: the cards, each as the fields of its entry in the work list.
        self.refusals = {}  # By pod.
        self._api, self._patch = api, patch

    def admit_new_pods(self):
        for pod in self._api.all(PODS):
            if pod["spec"].get("nodeName") and pod.get("status", {}).get("phase", "Pending") == "Pending":
                self._admit(pod)

    def allocate(self, plugin, node_name, count):
        """One call to a plugin. Returns the pod that it served and the cards."""
        node = self._api.get(NODES, node_name)
        holder = annotations_of(node).get(plugin.lock, "").split(",")
        require(len(holder) == 3, f"the lock of {node_name} names no pod")
        name, changes = holder[2], {plugin.phase: "failed"}
        try:
            cards, changes = plugin.allocate(node, self._api.get(PODS, name), count)
        finally:
            self._patch(PODS, name, "metadata", {"annotations": changes})
            if plugin.phase in changes:
                self._patch(NODES, node_name, "metadata", {"annotations": {plugin.lock: None}})
        return name, cards

    def _admit(self, pod):
        name, given = pod["metadata"]["name"], {}
        try:
            for container in containers_of(pod):
                for plugin in PLUGINS:
                    if count := count_of(container, plugin.resource):
                        served, given[container["name"]] = self.allocate(plugin, pod["spec"]["nodeName"], count)
                        require(served == name, f"it got the devices of {served}")
        except Refusal as refusal:
            self.refusals[name] = str(refusal)
        self._patch(PODS, name, "status", {"phase": "Failed" if name in self.refusals else "Running"})
        self.given[name] = given


def simulated_kubelets(world):
    """They act only when called."""

    def patch(resource, name, section, fields):
        if "annotations" in fields:
            merged = annotations_of(world.api.get(resource, name)) | fields["annotations"]
            fields = {"annotations": {key: value for key, value in merged.items() if value is not None}}
        world.edit(resource, name, section, **fields)

    return Kubelets(world.api, patch)


@contextmanager
def live_kubelets(live):
    """They keep looking for new pods, on a thread."""

    def patch(resource, name, section, fields):
        live.call("PATCH", resource.path("default", name, "status" if section == "status" else ""), {section: fields})

    def run():
        while not stopping.wait(0.05):
            kubelets.admit_new_pods()

    kubelets, stopping = Kubelets(live, patch), threading.Event()
    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield kubelets
    finally:
        stopping.set()
        thread.join()
