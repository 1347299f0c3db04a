"""The volumes that could serve one wish."""

from collections.abc import Container, Iterable

from moorage.model.nodes import Node
from moorage.model.rules import Operator
from moorage.model.storage import PersistentVolume
from moorage.scheduler.storage.terms import includes, union


class Shelf:
    def __init__(self, volumes: Iterable[PersistentVolume]) -> None:
        self._volumes = sorted(volumes, key=lambda volume: (volume.size_bytes, volume.name))
        self.reach = union(volume.reach for volume in self._volumes)
        self.all_local = all(volume.host for volume in self._volumes)
        # Positions, by a label that a node must have, so that no node is tested against every other's local volumes.
        self._by_label: dict[tuple[str, str], list[int]] = {}
        self._unfiled: list[int] = []
        for position, volume in enumerate(self._volumes):
            for term in volume.reach:
                if test := next((test for test in term if test.operator is Operator.IN), None):
                    for value in test.values:
                        self._by_label.setdefault((test.key, value), []).append(position)
                else:
                    self._unfiled.append(position)

    def smallest_at(self, node: Node, taken: Container[str]) -> PersistentVolume | None:
        files = (self._unfiled, *(self._by_label.get(label, ()) for label in node.labels.items()))
        firsts = (next((at for at in file if self._serves(at, node, taken)), None) for file in files)
        first = min((at for at in firsts if at is not None), default=None)
        return None if first is None else self._volumes[first]

    def _serves(self, position: int, node: Node, taken: Container[str]) -> bool:
        volume = self._volumes[position]
        return volume.name not in taken and includes(volume.reach, node)
