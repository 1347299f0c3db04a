"""Runs the pods that opt in as processes of this machine, and reports on them as a kubelet would."""

import asyncio
import logging
import shutil
import time
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

import msgspec

from moorage.dialects.instances.keys import LAUNCH, SERVING, TOKEN_AUDIENCE
from moorage.kube.client import Client
from moorage.kube.errors import Conflict, KubeError, NotFound
from moorage.kube.resources import PODS, Resource
from moorage.model.errors import MoorageError
from moorage.sandbox.commands import commands_of, opts_in
from moorage.sandbox.containers import LocalContainer
from moorage.sandbox.host import DIRECTORY, Host, claim_address
from moorage.sandbox.lifecycle import GATED, Pod, condition_patches, timestamp
from moorage.sandbox.processes import LOOPBACK
from moorage.sandbox.tasks import run_together

log = logging.getLogger(__name__)

TOKEN_RENEWAL_SECONDS = 600.0
_TOKEN_SECONDS = 3600
_RETRY_SECONDS = 2
SERVICE_ACCOUNTS = Resource("", "v1", "serviceaccounts", namespaced=True)


class LocalPods:
    def __init__(self, client: Client, host: Host) -> None:
        self._client = client
        self._host = host
        self._tasks = asyncio.TaskGroup()
        self._pods: dict[str, tuple[_LocalPod, asyncio.Task[None]]] = {}  # By uid.

    async def run(self) -> None:
        """Runs until cancelled, which kills every pod's processes."""
        async with self._tasks:
            await asyncio.Event().wait()

    def takes(self, pod: Pod) -> bool:
        """Hear a bound pod's latest state, and say whether its next step is taken here.

        Only a pod that has not started can opt in, and a finished one is removed like any other.
        """
        uid = pod.metadata.uid
        if uid in self._pods:
            self._pods[uid][0].see(pod)
        elif opts_in(pod) and not (pod.status.start_time or pod.metadata.deletion_timestamp or pod.finished):
            local = _LocalPod(self._client, self._host, pod)
            self._pods[uid] = local, self._tasks.create_task(local.run())
        return uid in self._pods and not pod.finished

    def forget(self, uid: str) -> None:
        if known := self._pods.pop(uid, None):
            known[1].cancel()


class _LocalPod:
    def __init__(self, client: Client, host: Host, pod: Pod) -> None:
        self._client = client
        self._host = host
        self._pod = pod
        self._files = host.files_of(pod.metadata.uid)
        self._began = time.time()
        self._address = ""
        self._containers: list[LocalContainer] = []
        self._refusal = ""
        self._news = asyncio.Event()

    def see(self, pod: Pod) -> None:
        self._pod = pod
        self._news.set()
        deadline = pod.metadata.deletion_timestamp  # The end of its grace period.
        if deadline or pod.finished:
            grace = deadline.timestamp() - time.time() if deadline else 0
            for container in self._containers:
                container.stop()
                asyncio.get_running_loop().call_later(grace, container.kill)

    async def run(self) -> None:
        """Runs until cancelled. A finished pod keeps its address and its logs for as long as it exists."""
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self._files.directory, ignore_errors=True)
            await run_together([self._live(stack), self._report()])

    async def _live(self, stack: ExitStack) -> None:
        pod, files = self._pod, self._files
        try:
            self._address = claim_address(stack)
            given = self._host.variables(pod.metadata.name, files)
            commands = commands_of(pod, address=self._address, host_address=LOOPBACK, given=given)
            files.scratch.mkdir(parents=True)
            await self._write_token()
            self._containers = [
                LocalContainer(spec, commands[spec.name], files, self._news.set) for spec in pod.spec.containers
            ]
            self.see(self._pod)  # It may have been deleted meanwhile.
            runs = (container.run(pod.spec.restart_policy) for container in self._containers)
            await run_together([*runs, self._renew_token()])
        except (MoorageError, OSError) as error:
            self._refusal, self._containers = str(error), []
            self._news.set()

    async def _renew_token(self) -> None:
        while True:
            await asyncio.sleep(TOKEN_RENEWAL_SECONDS)
            if self._pod.finished:
                return
            try:
                await self._write_token()
            except KubeError as error:  # The one that it has lasts for several more attempts.
                log.warning("cannot renew the token of pod %s: %s", self._pod.metadata.name, error)

    async def _write_token(self) -> None:
        metadata, account = self._pod.metadata, self._pod.spec.service_account_name or "default"
        request = {
            "audiences": [TOKEN_AUDIENCE],
            "expirationSeconds": _TOKEN_SECONDS,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": metadata.name, "uid": metadata.uid},
        }
        answer = await self._client.post(
            SERVICE_ACCOUNTS, account, "token", {"spec": request}, namespace=metadata.namespace
        )
        draft = self._files.token.with_suffix(".tmp")
        draft.write_text(msgspec.json.decode(answer)["status"]["token"])
        draft.replace(self._files.token)

    async def _report(self) -> NoReturn:
        """Each write names the version that it saw. If it loses a race, the winner's event brings another attempt."""
        written = None
        while True:
            await self._news.wait()
            self._news.clear()
            pod = self._pod
            if pod.finished or (wanted := self._status()) == written:
                continue
            status, reasons = wanted
            patch = {
                "metadata": {
                    "resourceVersion": pod.metadata.resource_version,
                    "annotations": {DIRECTORY: str(self._files.directory)},
                },
                "status": status | {"conditions": condition_patches(pod, reasons, time.time())},
            }
            try:
                with suppress(Conflict, NotFound):
                    await self._client.patch(
                        PODS,
                        pod.metadata.name,
                        patch,
                        namespace=pod.metadata.namespace,
                        subresource="status",
                        strategy="strategic",
                    )
                    written = wanted
            except KubeError as error:
                log.warning("cannot update pod %s, and will try again: %s", pod.metadata.name, error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._news.set()

    def _status(self) -> tuple[dict[str, Any], dict[str, str | None]]:
        """Its status without the conditions, and for each of those the reason why it is false."""
        pod, phase = self._pod, self._phase()
        status: dict[str, Any] = {"phase": phase, "startTime": timestamp(self._began)}
        if self._refusal:
            status |= {"reason": "CannotRunLocally", "message": self._refusal}
        elif self._containers:
            status |= {
                "hostIP": LOOPBACK,
                "podIP": self._address,
                "podIPs": [{"ip": self._address}],
                "containerStatuses": [container.status() for container in self._containers],
            }
        over = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(phase)
        up = phase == "Running" and all(container.running for container in self._containers)
        unready = None if up else over or "ContainersNotReady"
        # The sandbox has no webhook to add the launcher's gate, so it is implied.
        passes = pod.passes_gates and (LAUNCH not in pod.metadata.annotations or pod.holds(SERVING))
        return status, {
            "PodScheduled": None,
            "PodReadyToStartContainers": over,
            "Initialized": None,
            "ContainersReady": unready,
            "Ready": unready or (None if passes else GATED),
        }

    def _phase(self) -> str:
        if self._refusal:
            return "Failed"
        if not self._containers or not all(container.has_run for container in self._containers):
            return "Pending"
        codes = [container.exit_code for container in self._containers]
        if None in codes:
            return "Running"
        return "Failed" if any(codes) else "Succeeded"
