"""Kubelets, as far as pods' lives go. They read and write the API server directly, but take their time."""

import asyncio
from dataclasses import dataclass

from moorage.kube.resources import PODS
from tests.simulation.live import NAMESPACE

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 3, 20


@dataclass
class Container:
    pod: dict  # As it was when this started.
    devices: list
    computes: bool  # Or else it has yet to open its devices, and no driver lists it.
    program: object = None  # With `terminate` and `kill`.


class Kubelet:
    """This one has no device plugin. Each pod has one container."""

    def __init__(self, run, node):
        self.node = node
        self.containers = {}  # Those that run, by their pod's uid.
        self.programs = lambda _pod: None  # Starts what runs in a container.
        self._run, self._api, self._rng = run, run.api, run.random(f"{node} kubelet")
        self._keepers = {}  # By uid: the task that starts the pod's container.
        self._ending = set()

    def see(self, change):
        pod = change.new or change.old
        if change.plural != "pods" or pod["spec"].get("nodeName") != self.node:
            return
        uid = pod["metadata"]["uid"]
        if change.new is None:
            self._ending.discard(uid)
            self._forget(uid)
        elif "deletionTimestamp" in pod["metadata"] and uid not in self._ending:
            self._ending.add(uid)
            self._run.later(self._lag(), self._terminate, pod)
        elif change.old is None or not change.old["spec"].get("nodeName"):
            self._run.later(self._lag(), self._keep, pod, True)

    def crash(self, uid):
        """It is started again."""
        pod = self.containers[uid].pod
        self.stop(uid)
        self._run.later(self._rng.uniform(0.5, 4), self._keep, pod, False)

    def stop(self, uid):
        if (container := self.containers.pop(uid, None)) and container.program:
            container.program.kill()
        return container

    def exists(self, pod):
        stored = self._api.stored(PODS).get((NAMESPACE, pod["metadata"]["name"]))
        return stored if stored and stored["metadata"]["uid"] == pod["metadata"]["uid"] else None

    async def _admit(self, _pod):
        return True

    async def _prepare(self, _pod):
        """The devices that its container gets, or None if it cannot start now."""
        return []

    def _release(self, uid):
        """The pod is gone."""

    def _run_container(self, container):
        self.containers[container.pod["metadata"]["uid"]] = container
        container.program = self.programs(container.pod)

    def _keep(self, pod, is_new):
        if self._is_wanted(pod):
            self._keepers[pod["metadata"]["uid"]] = asyncio.create_task(self._start(pod, is_new))

    async def _start(self, pod, is_new):
        name, backoff = pod["metadata"]["name"], _FIRST_BACKOFF_SECONDS
        if is_new and not await self._admit(pod):
            self._run.count("pods: failed admission", name)
            self._report(pod, phase="Failed", reason="UnexpectedAdmissionError")
            return
        await asyncio.sleep(self._lag())  # For the image.
        while (devices := await self._prepare(pod)) is None:
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
        if stored := self._is_wanted(pod):
            self._run.count("pods: container started", f"{name} on {self.node} {' '.join(devices)}")
            self._run_container(Container(stored, devices, computes=self._rng.random() < 0.5))
            self._run.later(self._lag(), lambda: self._report(pod, phase="Running", podIP=address_of(pod)))

    def _report(self, pod, **status):
        if self.exists(pod):
            self._api.patch(PODS, pod["metadata"]["name"], {"status": status}, NAMESPACE)

    def _terminate(self, pod):
        if (container := self.containers.get(pod["metadata"]["uid"])) and container.program:
            container.program.terminate()
        self._run.later(self._lag(), self._finish, pod)

    def _finish(self, pod):
        if self.exists(pod):
            if self._rng.random() < 0.6:
                self.stop(pod["metadata"]["uid"])
            self._api.remove(PODS, pod["metadata"]["name"], NAMESPACE)

    def _forget(self, uid):
        """Its process may outlast it, if it was deleted by force or is stuck in the driver."""
        if keeper := self._keepers.pop(uid, None):
            keeper.cancel()
        if (container := self.containers.get(uid)) and container.computes:
            self._run.later(self._rng.uniform(1, 10), self.stop, uid)
        else:
            self.stop(uid)
        self._release(uid)

    def _is_wanted(self, pod):
        return (stored := self.exists(pod)) and "deletionTimestamp" not in stored["metadata"] and stored

    def _lag(self):
        return 0.01 + 4 * self._rng.random() ** 3


def address_of(pod):
    """From a range for documentation. Nothing calls it."""
    return f"2001:db8::{pod['metadata']['uid'].rpartition('-')[2]}"
