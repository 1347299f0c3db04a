"""Counts writes as the API server itself does, from apiserver_request_total."""

import asyncio
import ssl
from collections import Counter

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from moorage.sandbox.control_plane import ControlPlane

_SERIES = "apiserver_request_total{"
_READS = frozenset({"CONNECT", "GET", "HEAD", "LIST", "WATCH"})
_QUIET_SECONDS, _MOST_POLLS = 1, 30


def parse_writes(metrics: str) -> Counter[str]:
    """Requests by verb and resource, as in "POST pods/binding". Refused ones count too."""
    wanted = "\n".join(line for line in metrics.splitlines() if line.startswith(_SERIES))
    writes: Counter[str] = Counter()
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            verb, resource, subresource = (sample.labels[key] for key in ("verb", "resource", "subresource"))
            if verb not in _READS:
                writes[f"{verb} {resource}/{subresource}".rstrip("/")] += int(sample.value)
    return writes


async def settled_writes(plane: ControlPlane) -> Counter[str]:
    """The counts once they stand still, since a scheduler may send its events well after its bindings."""
    latest = await count_writes(plane)
    for _ in range(_MOST_POLLS):
        await asyncio.sleep(_QUIET_SECONDS)
        earlier, latest = latest, await count_writes(plane)
        if all(kind.endswith(" leases") for kind in latest - earlier):  # Renewals never end.
            break
    return latest


async def count_writes(plane: ControlPlane) -> Counter[str]:
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {plane.credentials.token}"}) as http,
        http.get(f"{plane.server}/metrics", ssl=ssl.create_default_context(cafile=plane.credentials.ca_file)) as reply,
    ):
        reply.raise_for_status()
        return parse_writes(await reply.text())
