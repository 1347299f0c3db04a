"""A real API server and real `moorage` processes. Only the nodes are simulated."""

import json
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from functools import partial

import yaml

from moorage.dialects.crds import definitions
from moorage.kube.resources import CRDS, NODES, PODS
from moorage.sandbox.processes import free_port
from tests.support.manifests import condition_of
from tests.support.sandbox import wait_until


def moorage(*arguments):
    return subprocess.run([sys.executable, "-m", "moorage", *map(str, arguments)], capture_output=True, text=True)


class LiveScheduler:
    def __init__(self, plane, *flags):
        self.address = f"127.0.0.1:{free_port()}"
        command = ["scheduler", "--kubeconfig", plane.kubeconfig, "--listen", self.address, *flags]
        self.process = plane.processes.start(f"scheduler-{self.address}", [sys.executable, "-m", "moorage", *command])

    def get(self, path):
        """The body of a good answer, or None."""
        self.process.check()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self.address}{path}") as answer:
                return answer.read().decode()
        except OSError:
            return None


class LiveCluster:
    """Blocking helpers over one control plane, which `close` empties again."""

    def __init__(self, plane):
        self.plane = plane
        self._schedulers = []
        trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=plane.credentials.ca_file))
        self._opener = urllib.request.build_opener(trust, urllib.request.ProxyHandler({}))

    def call(self, method, path, body=None):
        """The decoded answer, or None for 404."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.plane.credentials.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        try:
            with self._opener.open(
                urllib.request.Request(self.plane.server + path, data, headers, method=method)
            ) as got:
                return json.load(got)
        except urllib.error.HTTPError as error:
            assert error.code == 404, error.read().decode()  # noqa: PT017
            return None

    def install_crds(self):
        for crd in yaml.safe_load_all(definitions()):
            if not self.get(CRDS, crd["metadata"]["name"]):
                self.call("POST", CRDS.path(), crd)
            wait_until(partial(self.call, "GET", f"/apis/moorage.dev/v1alpha1/{crd['spec']['names']['plural']}"))

    def add(self, *manifests):
        for manifest in manifests:
            resource = PODS if "containers" in manifest["spec"] else NODES
            self.call("POST", resource.path("default"), manifest)

    def get(self, resource, name):
        return self.call("GET", resource.path("default", name))

    def all(self, resource):
        return (self.call("GET", resource.path("default")) or {"items": []})["items"]

    def remove(self, resource, name=None):
        self.call("DELETE", resource.path("default", name), {"gracePeriodSeconds": 0})

    def standby(self, *flags):
        self._schedulers.append(LiveScheduler(self.plane, *flags))
        return self._schedulers[-1]

    def start(self, *flags):
        scheduler = self.standby(*flags)
        wait_until(lambda: scheduler.get("/leader"))
        return scheduler

    def bound(self, name):
        return wait_until(lambda: self.get(PODS, name)["spec"].get("nodeName"))

    def waiting(self, name, saying=""):
        def told():
            condition = condition_of(self.get(PODS, name))
            return condition and condition["status"] == "False" and saying in condition["message"] and condition

        return wait_until(told)

    def moorage(self, *arguments):
        return moorage(*arguments, "--kubeconfig", self.plane.kubeconfig)

    def close(self, *resources):
        for scheduler in self._schedulers:
            scheduler.process.stop()
        for resource in (*resources, PODS, NODES):
            self.remove(resource)
