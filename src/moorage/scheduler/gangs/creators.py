"""Ends the placement groups of creators that no longer renew their Lease.

No two clocks are compared: a Lease has lapsed when this process has seen it unchanged for its whole duration.
"""

import contextlib
import logging

from msgspec import Struct

from moorage.dialects.gang_objects import CREATOR_LABEL
from moorage.dialects.leases import Lease
from moorage.gangs.gang import Gang, Key
from moorage.gangs.keeper import Keeper
from moorage.kube.client import Client
from moorage.kube.errors import Conflict, KubeError, NotFound
from moorage.kube.resources import GANGS, LEASES

log = logging.getLogger(__name__)

_POLL_SECONDS = 3
_DEFAULT_SECONDS = 20  # Also how long a Lease may be missing.


class _Sighting(Struct, frozen=True):
    version: str
    since: float


class Creators:
    def __init__(self, client: Client, keeper: Keeper) -> None:
        self._client = client
        self._keeper = keeper
        self._sightings: dict[Key, _Sighting] = {}

    async def run(self) -> None:
        while True:
            await self._client.clock.sleep(_POLL_SECONDS)
            groups: dict[Key, list[Gang]] = {}
            for gang in self._keeper.gangs.values():
                if gang.spec and gang.spec.lease:
                    groups.setdefault((gang.key[0], gang.spec.lease), []).append(gang)
            self._sightings = {key: sighting for key, sighting in self._sightings.items() if key in groups}
            for key, gangs in groups.items():
                try:
                    await self._check(key, [(gang.key[1], gang.group_uid) for gang in gangs])
                except KubeError as error:
                    self._sightings.pop(key, None)  # The creator may be cut off as well.
                    log.warning("cannot check the Lease %s: %s", "/".join(key), error)

    async def _check(self, key: Key, groups: list[tuple[str, str]]) -> None:
        namespace, name = key
        try:
            lease = await self._client.get(LEASES, name, type=Lease, namespace=namespace)
        except NotFound:
            lease = Lease()
        now, sighting = self._client.clock.monotonic(), self._sightings.get(key)
        if sighting is None or sighting.version != lease.metadata.resource_version:
            self._sightings[key] = _Sighting(lease.metadata.resource_version, now)
        elif now - sighting.since >= (lease.spec.lease_duration_seconds or _DEFAULT_SECONDS):
            log.info(
                "the Lease %s has lapsed, so its placement groups end", "/".join(key), extra={"groups": len(groups)}
            )
            for group, uid in groups:
                with contextlib.suppress(NotFound, Conflict):
                    if uid:
                        await self._client.delete(GANGS, group, namespace=namespace, uid=uid)
            if CREATOR_LABEL in lease.metadata.labels:
                with contextlib.suppress(NotFound, Conflict):
                    await self._client.delete(LEASES, name, namespace=namespace, uid=lease.metadata.uid)
