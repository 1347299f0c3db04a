"""What one process holds: its background loop, and a connection for each value that KUBECONFIG has had."""

import asyncio
import atexit
import ctypes
import logging
import os
import threading
from contextlib import AsyncExitStack

from moorage.kube.client import Client, connect
from moorage.kube.errors import KubeError
from moorage.sdk.background import Background
from moorage.sdk.groups import Groups

log = logging.getLogger(__name__)

EXIT_SECONDS = 10.0


class Session:
    def __init__(self) -> None:
        self.background = Background()
        self._lock = threading.Lock()
        self._connections = AsyncExitStack()  # Never closed: other exit handlers and threads may still need them.
        self._clients: dict[str, Client] = {}
        self._groups: dict[tuple[str, str], Groups] = {}
        # Never collected either. In a forked child, that would shut down connections that the parent is using.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def groups(self, namespace: str | None) -> Groups:
        """In the cluster that KUBECONFIG names now. None means the namespace of its context."""
        kubeconfig = os.environ.get("KUBECONFIG", "")
        with self._lock:
            if kubeconfig not in self._clients:
                self._clients[kubeconfig] = self.background.run(self._connections.enter_async_context(connect()))
            client = self._clients[kubeconfig]
            key = (kubeconfig, namespace or client.default_namespace)
            if key not in self._groups:
                self._groups[key] = Groups(client, key[1])
            return self._groups[key]

    def finish_creating(self) -> None:
        for groups in list(self._groups.values()):
            if groups.pipeline.busy:
                self.background.run(groups.pipeline.drain())

    async def release(self) -> None:
        await asyncio.gather(*map(_release, list(self._groups.values())))


_session: Session | None = None
_starting = threading.Lock()


def current() -> Session:
    global _session
    with _starting:
        _session = _session or Session()
        return _session


async def _release(groups: Groups) -> None:
    try:
        async with asyncio.timeout(EXIT_SECONDS):
            await groups.release()
    except (KubeError, TimeoutError) as error:
        # Not a warning: with their Lease gone or lapsing, the scheduler removes them.
        log.info("placement groups may be left in the namespace %s: %r", groups.namespace, error)


def _at_exit() -> None:
    if _session:
        _session.background.run(_session.release())


def _before_fork() -> None:
    """The child must find the object of every handle that it inherits."""
    if _session:
        _session.finish_creating()


def _after_fork() -> None:
    """The loop's thread is not copied, and the parent's groups are not the child's to remove."""
    global _session, _starting
    _session, _starting = None, threading.Lock()


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
