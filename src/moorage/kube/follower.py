"""Follows another program's leader election, to tell whether its leader is in this pod."""

import logging
import math

from moorage.dialects.leases import Lease, LeaseSpec
from moorage.kube.client import Client
from moorage.kube.errors import KubeError, NotFound
from moorage.kube.resources import LEASES

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_DEFAULT_SECONDS = 15


class LeaseFollower:
    def __init__(self, client: Client, *, name: str, namespace: str, hostname: str) -> None:
        self._client = client
        self._name = name
        self._namespace = namespace
        self._hostname = hostname
        self._seen = LeaseSpec()
        self._fresh_until = -math.inf

    def is_here(self) -> bool:
        # Kubernetes' components call themselves HOSTNAME_UUID, and a host name has no underscore.
        holder = self._seen.holder_identity.partition("_")[0]
        return holder == self._hostname and self._client.clock.monotonic() < self._fresh_until

    async def run(self) -> None:
        clock, last_problem = self._client.clock, ""
        while True:
            problem = ""
            try:
                spec = (await self._client.get(LEASES, self._name, type=Lease, namespace=self._namespace)).spec
            except KubeError as error:
                spec, problem = LeaseSpec() if isinstance(error, NotFound) else self._seen, str(error)
            if problem and problem != last_problem:
                log.warning("cannot read the Lease %s/%s: %s", self._namespace, self._name, problem)
            if spec != self._seen:
                self._seen = spec
                self._fresh_until = clock.monotonic() + (spec.lease_duration_seconds or _DEFAULT_SECONDS)
            last_problem = problem
            await clock.sleep(_POLL_SECONDS)
