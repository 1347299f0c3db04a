"""The pods that have the instance label, as members of their instances."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.assembly.peers import Key
from moorage.dialects import objects
from moorage.dialects.catalog import Catalog
from moorage.dialects.instances import keys
from moorage.dialects.instances.members import instance_name, read_member
from moorage.model.errors import InvalidInput
from moorage.model.instances import Member

_LONGEST_CAUSE = 200


@dataclass(frozen=True, slots=True)
class Entry:
    key: Key  # Its instance's.
    pod: objects.Pod
    member: Member
    ending: str = ""  # Follows the pod's name: "was deleted".


class Roll:
    def __init__(self, catalog: Catalog, on_change: Callable[[Entry], None], on_leave: Callable[[Entry], None]) -> None:
        self._catalog = catalog
        self._on_change = on_change
        self._on_leave = on_leave
        self._entries: dict[str, Entry] = {}
        self._by_instance: dict[Key, dict[str, Entry]] = {}
        self._by_node: dict[str, set[str]] = {}
        self._node_labels: dict[str, dict[str, str]] = {}

    def get(self, uid: str) -> Entry | None:
        return self._entries.get(uid)

    def of(self, key: Key) -> Iterable[Entry]:
        return self._by_instance.get(key, {}).values()

    def label_of(self, key: Key) -> str:
        """The value of the instance label on that instance's pods. Empty if it has none."""
        return next((entry.pod.metadata.labels[keys.INSTANCE] for entry in self.of(key)), "")

    def see_node(self, name: str, labels: dict[str, str]) -> None:
        if self._node_labels.get(name) != labels:
            self._node_labels[name] = labels
            for uid in list(self._by_node.get(name, ())):
                self.see(self._entries[uid].pod)

    def lose_node(self, name: str) -> None:
        self._node_labels.pop(name, None)

    def see(self, pod: objects.Pod) -> None:
        uid, name = pod.metadata.uid, instance_name(pod.metadata)
        key = (pod.metadata.namespace, name or "")
        if (old := self._entries.get(uid)) and old.key != key:
            self.lose(uid)
        if name is None:
            return
        try:
            member = read_member(pod, self._node_labels.get(pod.spec.node_name, {}), self._catalog)
        except InvalidInput as error:
            # A mistake in an annotation is no reason to stop what runs, so what was known of it stands.
            known = old.member if old else Member(uid=uid, name=pod.metadata.name)
            member = replace(known, node=pod.spec.node_name, ip=pod.status.pod_ip, problem=str(error))
        entry = self._entries[uid] = Entry(key, pod, member, _ending(pod))
        self._by_instance.setdefault(key, {})[uid] = entry
        if member.node:
            self._by_node.setdefault(member.node, set()).add(uid)
        self._on_change(entry)

    def lose(self, uid: str) -> None:
        if (entry := self._entries.pop(uid, None)) is None:
            return
        del self._by_instance[entry.key][uid]
        if not self._by_instance[entry.key]:
            del self._by_instance[entry.key]
        if node := entry.member.node:
            self._by_node[node].remove(uid)
            if not self._by_node[node]:
                del self._by_node[node]
        self._on_leave(entry)


def _ending(pod: objects.Pod) -> str:
    if not (pod.metadata.deletion_timestamp or pod.finished):
        return ""
    if (disruption := pod.condition("DisruptionTarget")) and disruption.status == "True":
        return f"was evicted ({(disruption.message or disruption.reason)[:_LONGEST_CAUSE]})"
    if pod.finished:
        return "failed" if pod.status.phase == "Failed" else "ended"
    return "was deleted"
