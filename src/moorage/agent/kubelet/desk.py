"""Where tickets are redeemed: finds out which container is starting, and has its outfit put in place."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Container, Sequence
from pathlib import Path

from moorage.agent.handoff.route import Route
from moorage.agent.kubelet.checkpoint import Entry, read_checkpoint
from moorage.agent.outfits import Outfit, Refusal
from moorage.model.errors import InvalidInput, MoorageError

log = logging.getLogger(__name__)

# From a resource, a pod's uid and a container's name. None means that it is not that container's turn.
Resolve = Callable[[str, str, str], Awaitable[Outfit | None]]

_TURN_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)  # A failed start costs ten seconds or more.


class Desk:
    def __init__(self, checkpoint: Path, route: Route, resolve: Resolve) -> None:
        self._checkpoint = checkpoint
        self._route = route
        self._resolve = resolve
        self._last_read: list[Entry] = []

    async def redeem(self, resource: str, slots: frozenset[str]) -> None:
        """Raises a MoorageError, with a text for the pod's owner, unless the container may start."""
        # The kubelet starts the next container just before it reports that an init container has ended.
        for pause in (*_TURN_PAUSES, 0):
            changes = await self._serve_all(resource, slots)
            unserved = (entry for entry, changed in changes if changed is None)
            if any(changed for _, changed in changes) or all(self._is_filled(entry) for entry in unserved):
                break
            await asyncio.sleep(pause)
        if all(changed is None for _, changed in changes):
            names = " or ".join(entry.container for entry, _ in changes)
            raise Refusal(f"it is not yet the turn of container {names}. The kubelet will try again")
        if any(changed for _, changed in changes):
            await asyncio.sleep(self._route.settle_seconds)

    def entries(self) -> list[Entry]:
        """While the checkpoint cannot be read nothing can start, so what it last said still holds."""
        self._refresh()
        return self._last_read

    def served(self) -> set[tuple[str, str]]:
        return {(e.pod_uid, e.container) for e in self.entries() if self._is_filled(e)}

    def sweep(self, live_pods: Container[str]) -> None:
        if not self._refresh():
            return  # Any of the tickets may be in use.
        wanted = {entry.ticket for entry in self._last_read if entry.pod_uid in live_pods}
        for ticket in self._route.tickets() - wanted:
            self._remove(ticket)

    def revoke(self, holder: tuple[str, str]) -> None:
        for entry in self.entries():
            if entry.ticket and (entry.pod_uid, entry.container) == holder:
                self._remove(entry.ticket)

    def _remove(self, ticket: str) -> None:
        try:
            self._route.remove(ticket)
        except (OSError, RecursionError) as error:  # A container can nest directories without end.
            log.warning("cannot remove the files of ticket %s: %s", ticket, error)

    def _refresh(self) -> bool:
        try:
            self._last_read = read_checkpoint(self._checkpoint)
        except InvalidInput as error:
            log.debug("%s", error)
            return False
        return True

    def _is_filled(self, entry: Entry) -> bool:
        return entry.ticket is not None and self._route.is_filled(entry.ticket)

    async def _serve_all(self, resource: str, slots: frozenset[str]) -> list[tuple[Entry, bool | None]]:
        """Each container that has these slots, and whether its files changed. None if it is not its turn."""
        entries = self._last_read = read_checkpoint(self._checkpoint)
        changes, refusals = [], []
        for ticket, entry in _candidates(entries, resource, slots).items():
            try:
                changes.append((entry, await self._serve(ticket, entry, entries)))
            except (MoorageError, OSError) as error:
                self._route.remove(ticket)
                refusals.append(f"container {entry.container} cannot start: {error}")
        if refusals:
            raise Refusal("; ".join(refusals))
        return changes

    async def _serve(self, ticket: str, entry: Entry, entries: Sequence[Entry]) -> bool | None:
        beside = []
        for other in entries:
            same_container = (other.pod_uid, other.container) == (entry.pod_uid, entry.container)
            if same_container and other is not entry and other.ticket:
                beside.append(await self._resolve(other.resource, other.pod_uid, other.container))
        # Nothing is awaited between this answer and the files, so `served` never lags behind what was allowed.
        outfit = await self._resolve(entry.resource, entry.pod_uid, entry.container)
        if outfit is None:
            return None
        return self._route.fill(ticket, entry.promise, outfit, [each for each in beside if each is not None])


def _candidates(entries: Sequence[Entry], resource: str, slots: frozenset[str]) -> dict[str, Entry]:
    """By ticket. There are several when init containers have passed their slots on."""
    matches = [entry for entry in entries if entry.resource == resource and entry.slots == slots]
    what = f"{resource} ({', '.join(sorted(slots))})"
    if not matches:
        raise Refusal(f"cannot tell which container is starting: the kubelet's checkpoint gives {what} to none")
    if len(pods := sorted({entry.pod_uid for entry in matches})) > 1:
        raise Refusal(
            f"cannot tell which container is starting: the kubelet's checkpoint gives {what} to several pods "
            f"({', '.join(pods)}). The kubelet will try again"
        )
    candidates = {}
    for entry in matches:
        if entry.ticket is None:
            raise Refusal(
                f"container {entry.container} has no valid ticket for {resource}, so another device plugin may have "
                "admitted it. Delete the pod and create it again"
            )
        if sum(other.ticket == entry.ticket for other in entries) > 1:
            raise Refusal(f"the kubelet's checkpoint gives the ticket of container {entry.container} to another too")
        candidates[entry.ticket] = entry
    return candidates
