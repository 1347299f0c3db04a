"""A control plane on the bridge, and the nodes that tests add to it."""

import itertools
import shutil
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from e2e.rig import audit
from e2e.rig.enclosure import GATEWAY, run_directory
from e2e.rig.node import Node
from e2e.rig.tools import Tools, find_tools
from moorage.kube.resources import EVENTS, NODES, PODS
from moorage.sandbox.control_plane import ControlPlane
from tests.support.live import LiveCluster
from tests.support.sandbox import kubectl, wait_until

if TYPE_CHECKING:
    from e2e.rig.release import Release

Value = TypeVar("Value")


class Cluster(LiveCluster):
    release: "Release"  # Once it is installed.

    def __init__(self, plane: ControlPlane, tools: Tools) -> None:
        super().__init__(plane)
        self.nodes: dict[str, Node] = {}
        self._tools = tools
        self._numbers = itertools.count(1)

    def add_node(self, name: str, *, cdi: bool = True) -> Node:
        """It is booting: see `ready`."""
        node = self.nodes[name] = Node(name, next(self._numbers), self._tools, self.plane.kubeconfig)
        node.boot(cdi=cdi)
        return node

    def ready(self, node: Node) -> None:
        def is_ready() -> bool:
            conditions = (self.get(NODES, node.name) or {}).get("status", {}).get("conditions", [])
            return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

        self.until(is_ready)

    def until(self, condition: Callable[[], Value], seconds: float = 90) -> Value:
        """Its first true value. This fails at once if a process has ended unasked."""

        def checked() -> Value:
            self.plane.processes.check()
            for node in self.nodes.values():
                node.check()
            return condition()

        return wait_until(checked, seconds)

    def kubectl(self, *arguments: str, stdin: str | None = None, kubeconfig: Path | None = None) -> str:
        return kubectl(self._tools.kubernetes, kubeconfig or self.plane.kubeconfig, *arguments, stdin=stdin)

    def logs(self, pod: str, container: str = "main") -> str:
        """Empty until the container has started."""
        path = f"{PODS.path('default', pod, 'log')}?container={container}"
        request = urllib.request.Request(
            self.plane.server + path, headers={"Authorization": f"Bearer {self.plane.credentials.token}"}
        )
        try:
            with self._opener.open(request) as answer:
                return answer.read().decode()
        except urllib.error.HTTPError as error:
            if error.code not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                raise
            return ""

    def events(self, pod: str) -> list[str]:
        return [event["message"] for event in self.all(EVENTS) if event["involvedObject"]["name"] == pod]

    def clear(self) -> None:
        """Remove every node and pod."""
        while self.nodes:
            _, node = self.nodes.popitem()
            node.destroy()
        for resource in (PODS, NODES, EVENTS):
            self.remove(resource)
        self.release.forget_agents()


@contextmanager
def running_cluster() -> Iterator[Cluster]:
    flags = ["--kubelet-preferred-address-types=InternalIP", "--enable-aggregator-routing", *audit.apiserver_flags()]
    tools = find_tools()
    with ControlPlane(tools.kubernetes, address=GATEWAY, apiserver_args=flags) as plane:
        try:
            yield Cluster(plane, tools)
        finally:
            for log in plane.directory.glob("*.log"):
                shutil.copy(log, run_directory() / "logs")
