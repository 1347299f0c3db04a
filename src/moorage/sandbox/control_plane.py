"""A real Kubernetes control plane on loopback, with no root and no containers."""

import asyncio
import http.client
import os
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from http import HTTPStatus
from pathlib import Path
from typing import Self

from moorage.sandbox.binaries import Binaries
from moorage.sandbox.credentials import Credentials, issue_credentials, write_private
from moorage.sandbox.processes import LOOPBACK, Process, Supervisor, free_port

START_SECONDS = 180
POLL_SECONDS = 0.1
# etcd wants HOST:PORT even for a Unix socket, and creates a file of that name in its working directory.
# That directory is private, which keeps other users out of a store that has no passwords.
ETCD_SOCKET = "localhost:1"
_ETCD_CLIENTS = f"unix://{ETCD_SOCKET}"
_ETCD_PEERS = "unix://localhost:2"
# The node lifecycle controller is left out: it would mark nodes that send no heartbeats as lost.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "namespace",
    "podgc",
    "replicaset",
    "resourcequota",
    "serviceaccount",
    "statefulset",
    "ttl-after-finished",
)


class ControlPlane:
    """A context in which etcd and kube-apiserver run, and with `controllers` the controller manager too.

    Without controllers, pods need no service account. Either way a new node is usable as it was written.
    However this process ends, they end too and `directory` is removed. Both `with` and `async with` work.
    """

    directory: Path
    kubeconfig: Path
    server: str
    credentials: Credentials
    processes: Supervisor

    def __init__(
        self,
        binaries: Binaries,
        *,
        controllers: bool = True,
        apiserver_args: Sequence[str] = (),
        address: str = LOOPBACK,  # Another only inside a private network namespace, for kubelets to reach.
        logs: Path | None = None,  # A directory for logs that are to outlast it.
    ) -> None:
        self._logs = logs
        self._binaries = binaries
        self._address = address
        self._controllers = controllers
        self._apiserver_args = apiserver_args

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for _ in self._start(stack):
                time.sleep(POLL_SECONDS)
            self._cleanup = stack.pop_all()
        return self

    async def __aenter__(self) -> Self:
        with ExitStack() as stack:
            for _ in self._start(stack):
                await asyncio.sleep(POLL_SECONDS)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    async def __aexit__(self, *_: object) -> None:
        self._cleanup.close()

    def start_kube_scheduler(self) -> Process:
        """Start Kubernetes' own scheduler, for pods that name no other."""
        return self._start_component("kube-scheduler")

    def start_again(self, name: str) -> Process:
        """Replace a child that has ended. etcd keeps its data."""
        if name == "etcd":
            for url in (_ETCD_CLIENTS, _ETCD_PEERS):  # One that was killed leaves its sockets in the way.
                (self.directory / url.removeprefix("unix://")).unlink(missing_ok=True)
        return self.processes.start_again(name)

    def _start(self, stack: ExitStack) -> Iterator[None]:
        """Bring everything up, yielding whenever the caller should pause."""
        self.processes = stack.enter_context(Supervisor(self._logs))
        self.directory = self.processes.directory
        self.credentials = issue_credentials(self.directory, self._address)
        self._port = free_port()
        self.server = f"https://{self._address}:{self._port}"
        self.kubeconfig = write_private(self.directory / "kubeconfig", self.credentials.kubeconfig(self.server))
        self._start_etcd()
        apiserver = self._start_apiserver()
        for path in ("/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"):
            yield from self._until_served(path, apiserver)
        if self._controllers:
            manager = self._start_component(
                "kube-controller-manager",
                f"--controllers={','.join(_CONTROLLERS)}",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
            )
            yield from self._until_served("/api/v1/namespaces/default/serviceaccounts/default", manager)

    def _start_etcd(self) -> None:
        argv: list[str | Path] = [
            self._binaries.path("etcd"),
            "--data-dir=etcd",
            f"--listen-client-urls={_ETCD_CLIENTS}",
            f"--advertise-client-urls={_ETCD_CLIENTS}",
            f"--listen-peer-urls={_ETCD_PEERS}",
            f"--initial-advertise-peer-urls={_ETCD_PEERS}",
            f"--initial-cluster=default={_ETCD_PEERS}",
            "--unsafe-no-fsync",  # The data need not outlive the machine.
        ]
        # etcd reads any flag from such a variable, and one meant for another cluster must not reach it.
        unset = dict.fromkeys(name for name in os.environ if name.startswith("ETCD_"))
        self.processes.start("etcd", argv, unset, cwd=self.directory)

    def _start_apiserver(self) -> Process:
        files = self.credentials
        # Only the node lifecycle controller lifts the not-ready taint that the first plugin puts on new nodes.
        disabled = "TaintNodesByCondition" if self._controllers else "TaintNodesByCondition,ServiceAccount"
        argv: list[str | Path] = [
            self._binaries.path("kube-apiserver"),
            f"--etcd-servers={_ETCD_CLIENTS}",
            f"--bind-address={self._address}",
            f"--advertise-address={self._address}",
            f"--secure-port={self._port}",
            f"--tls-cert-file={files.serving_certificate_file}",
            f"--tls-private-key-file={files.serving_key_file}",
            f"--token-auth-file={files.token_file}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.server}",
            f"--service-account-key-file={files.service_account_key_file}",
            f"--service-account-signing-key-file={files.service_account_key_file}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",  # It refuses a loopback address.
            "--allow-privileged=true",
            f"--disable-admission-plugins={disabled}",
            *self._apiserver_args,
        ]
        return self.processes.start("kube-apiserver", argv, cwd=self.directory)

    def _start_component(self, name: str, *flags: str) -> Process:
        common = [f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        return self.processes.start(name, [self._binaries.path(name), *common, *flags], cwd=self.directory)

    def _until_served(self, path: str, provider: Process) -> Iterator[None]:
        deadline = time.monotonic() + START_SECONDS
        while not self._serves(path):
            self.processes.check()
            if time.monotonic() > deadline:
                raise provider.failure(f"was not ready after {START_SECONDS} seconds")
            yield

    def _serves(self, path: str) -> bool:
        trust = ssl.create_default_context(cafile=self.credentials.ca_file)
        with closing(http.client.HTTPSConnection(self._address, self._port, context=trust, timeout=1)) as connection:
            try:
                connection.request("GET", path, headers={"Authorization": f"Bearer {self.credentials.token}"})
                return connection.getresponse().status == HTTPStatus.OK
            except (OSError, http.client.HTTPException):
                return False
