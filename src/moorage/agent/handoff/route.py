"""What both routes have in common: tickets, and the promise that is made before the container is known."""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from moorage.agent.outfits import DeviceNode, File, Folder, Mount, Outfit, Refusal, Standing
from moorage.model.errors import InvalidInput

Attachment = Mount | Folder | File

_TICKET = re.compile(r"[0-9a-f]{32}")

OTHER_ROUTE = "it was admitted while the node's agent had other handoff settings. Delete the pod and create it again"


class Promise(Struct, frozen=True, kw_only=True):
    """The answer to Allocate. The kubelet keeps it for the life of the pod, so it cannot be changed afterwards."""

    env: Mapping[str, str] = {}
    mounts: tuple[Mount, ...] = ()
    devices: tuple[DeviceNode, ...] = ()
    cdi_names: tuple[str, ...] = ()


class Route(Protocol):
    settle_seconds: float  # How long the runtime may take to notice what `fill` wrote.

    def promiser(self, standing: Standing) -> Callable[[str], Promise]:
        """A function from a ticket to its promise. Only making it may do I/O."""

    def fill(self, ticket: str, promise: Promise, outfit: Outfit, beside: Sequence[Outfit] = ()) -> bool:
        """Keep the promise, and say whether anything changed. Raises Refusal.

        `beside` are the outfits of the same container's other resources.
        """

    def is_filled(self, ticket: str) -> bool: ...

    def tickets(self) -> set[str]:
        """Those with anything on disk, complete or not."""

    def remove(self, ticket: str) -> None: ...


def draw_ticket() -> str:
    return secrets.token_hex(16)


def is_ticket(text: str) -> bool:
    return _TICKET.fullmatch(text) is not None


def checked(ticket: str) -> str:
    """For use in a path."""
    if not is_ticket(ticket):
        raise InvalidInput(f"{ticket[:80]!r} is not a ticket")
    return ticket


def attachments(*outfits: Outfit) -> dict[str, Attachment]:
    """By path in the container. Of two at one path the runtime would silently drop one, so they must agree."""
    found: dict[str, Attachment] = {}
    for outfit in outfits:
        own: tuple[Attachment, ...] = (*outfit.mounts, *outfit.folders, *outfit.files)
        for attachment in own:
            if found.setdefault(attachment.path, attachment) != attachment:
                raise collision(attachment.path)
    return found


def device_nodes(*outfits: Outfit) -> dict[str, DeviceNode]:
    found: dict[str, DeviceNode] = {}
    for outfit in outfits:
        for node in outfit.nodes:
            if found.setdefault(node.path, node) != node:
                raise collision(node.path)
    return found


def collision(name: str) -> Refusal:
    return Refusal(f"its devices need different things at {name}. Ask for each kind in a container of its own")
