"""What the scheduler could not read or reconcile. Each fault is logged once."""

import logging
from collections.abc import Mapping

from moorage.placement.ledger import Ledger

log = logging.getLogger(__name__)


class Faults(dict[str, str]):
    """By node name, pod uid or the like."""

    def __init__(self, ledger: Ledger, grantees: Mapping[str, str]) -> None:
        super().__init__()
        self._ledger = ledger
        self._grantees = grantees

    def note(self, key: str, fault: str) -> None:
        if not fault:
            self.pop(key, None)
        elif self.get(key) != fault:
            self[key] = fault
            log.warning("%s", fault)

    def review_records(self, node: str) -> None:
        """Faults of a node whose pods hold devices that it does not list, or in ways that cannot be."""
        book, fault = self._ledger.nodes.get(node), ""
        if not (self or (book and (book.strays or book.faults))):
            return
        if book and book.strays and (uid := min(book.strays.keys() & self._grantees.keys(), default="")):
            fault = (
                f"devices on node {node} are closed: pod {self._grantees[uid]} holds {book.strays[uid][0]!r}, which "
                "the node does not list. Delete the pod, or list the device again"
            )
        self.note(f"{node}/strays", fault)
        faults = (
            [f"device {id} on node {node} is unusable: it {why}" for id, why in book.faults.items()] if book else []
        )
        self.note(f"{node}/contradictions", f"{min(faults)}. Delete the pod whose record is wrong" if faults else "")
