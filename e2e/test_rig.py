"""The rig itself, with pods that ask for no device."""

import sys

import pytest

from e2e.rig.pods import container, pod, with_python
from e2e.rig.tools import RigError
from moorage.kube.resources import PODS

SERVER = "echo hello > /index.html; httpd -p 8000 -h /; echo serving; exec sleep 1000"


def test_pods_run_python_and_reach_those_of_another_node(cluster):
    for node in [cluster.add_node("left"), cluster.add_node("right")]:
        cluster.ready(node)
    cluster.add(pod("server", container(command=["sh", "-c", SERVER]), nodeName="left"))
    address = cluster.until(lambda: cluster.get(PODS, "server")["status"].get("podIP"))
    cluster.until(lambda: "serving" in cluster.logs("server"))
    script = f"import moorage, urllib.request as u; print(u.urlopen('http://{address}:8000').read().decode())"
    cluster.add(with_python(pod("client", container(command=[sys.executable, "-c", script]), nodeName="right")))
    assert cluster.until(lambda: cluster.logs("client")).strip() == "hello"

    left, right = cluster.nodes.values()
    left.run("touch", "/var/lib/mark")
    assert left.path("/var/lib/mark").exists()
    assert not right.path("/var/lib/mark").exists()
    assert "default" not in left.ip("route")
    for path in ("/", "/dev", "/sys"):
        with pytest.raises(RigError, match="status 1"):
            left.run("test", "-w", path)
