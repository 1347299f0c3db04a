"""What the devices were that a node had, before it went or ceased to list them. Pods may still hold them."""

from collections.abc import Mapping, Sized

from msgspec.structs import replace

from moorage.model.nodes import Node
from moorage.placement.books import NodeBook

_FEW_NODES = 64


class LostDevices:
    def __init__(self, bookings: Mapping[str, Sized]) -> None:
        """`bookings` are by node."""
        self.books: dict[str, NodeBook] = {}  # Empty ones, with every device as last known. For few nodes, or none.
        self._bookings = bookings
        self._sweep_at = _FEW_NODES

    def follow(self, name: str, old: Node | None, new: Node | None) -> None:
        known = book.node if (book := self.books.pop(name, None)) else old
        listed = new.devices if new else ()
        ids = {device.id for device in listed}
        if not (known and (lost := tuple(device for device in known.devices if device.id not in ids))):
            return
        # Not as soon as a node is empty: a trial may have lifted its pods, or the news of one may be late.
        if len(self.books) >= self._sweep_at:
            self.books = {node: book for node, book in self.books.items() if self._bookings.get(node)}
            self._sweep_at = max(_FEW_NODES, 2 * len(self.books))
        self.books[name] = NodeBook(replace(known, devices=listed + lost), -1, {})
