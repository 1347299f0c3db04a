"""The examples of instances, in a sandbox that runs their launchers and engines."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import msgspec
import yaml

from moorage.assembly.specs import check_spec
from moorage.dialects.instances.keys import INSTANCE, SERVING
from moorage.dialects.instances.objects import Instance, read_spec
from moorage.dialects.native import GRANT
from tests.support.sandbox import kubectl, python_family, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples/instances"


class Session:
    def __init__(self, binaries, kubeconfig):
        self._binaries = binaries
        self._kubeconfig = kubeconfig

    def kubectl(self, *arguments):
        return kubectl(self._binaries, self._kubeconfig, *arguments)

    def sandbox(self, *arguments):
        argv = [sys.executable, "-m", "moorage", "sandbox", *arguments, "--kubeconfig", self._kubeconfig]
        return subprocess.check_output(argv, text=True)

    def get(self, kind, selector=""):
        items = json.loads(self.kubectl("get", kind, "--selector", selector, "--output=json"))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def restarts_of_running(self):
        statuses = {name: found.get("status", {}) for name, found in self.get("instances").items()}
        return {name: status["restarts"] for name, status in statuses.items() if status.get("phase") == "Running"}

    def await_serving(self, restarts):
        wait_until(lambda: self.restarts_of_running() == restarts)
        wait_until(lambda: set(self.get("pods", f"{SERVING}=true")) == {"prefill-0", "decode-0"})

    def complete(self, body):
        """Through the pod that each Service selects, as a router would."""
        services = self.get("services")
        for name in ("prefill", "decode"):
            spec = services[name]["spec"]
            (pod,) = self.get("pods", ",".join(map("=".join, spec["selector"].items()))).values()
            url = f"http://{pod['status']['podIP']}:{spec['ports'][0]['port']}"
            with build_opener(ProxyHandler({})).open(url, body, timeout=60) as answer:
                body = answer.read()
        return json.loads(body)


def test_the_examples_assemble_serve_restart_once_for_a_device_fault_and_die_with_the_sandbox(binaries, tmp_path):
    box = Session(binaries, tmp_path / "config")
    with python_family(tmp_path, "-m", "moorage", "sandbox", "--write-kubeconfig", tmp_path / "config") as family:
        family.read_until("Ctrl-C stops it")
        box.kubectl("apply", "--filename", EXAMPLES)
        box.await_serving({"train": 0, "prefill": 0, "decode": 0})
        box.kubectl("wait", "pods", "--all", "--for=condition=Ready", "--timeout=120s")
        first = box.complete(b"hello")
        assert first["text"] == "HELLO"
        (last_trainer,) = box.get("pods", f"{INSTANCE}=train,batch.kubernetes.io/job-completion-index=3")
        wait_until(lambda: "rank 3 of 4 starts after step 0\nstep 1:" in box.sandbox("logs", last_trainer))

        before = box.get("pods")
        follower = before["decode-1"]
        (share,) = json.loads(follower["metadata"]["annotations"][GRANT])["containers"]["engine"]
        box.sandbox("fault", "device", follower["spec"]["nodeName"], share["id"])
        box.await_serving({"train": 0, "prefill": 0, "decode": 1})
        second = box.complete(b"again")
        assert (second["text"], second["run"] != first["run"]) == ("AGAIN", True)
        after = box.get("pods")
        replaced = [name for name, pod in after.items() if pod["metadata"]["uid"] != before[name]["metadata"]["uid"]]
        assert replaced == ["decode-1"]
        assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in after.values()} == {0}

        assert any(line.startswith(f"{sys.executable} -uc") for line in family.running().values())  # The engines.
        family.signal(signal.SIGKILL)
        wait_until(lambda: not family.leftovers())


def test_the_examples_for_real_clusters_are_accepted_and_add_up(binaries, control_plane, installed_crds):
    files = sorted((EXAMPLES / "cluster").iterdir())
    documents = [document for file in files for document in yaml.safe_load_all(file.read_text())]
    known = [document for document in documents if "k8s.io/" not in document["apiVersion"]]  # No add-on's kinds.
    arguments = ("create", "--filename=-", "--dry-run=server", "--validate=strict")
    kubectl(binaries, control_plane.kubeconfig, *arguments, stdin=yaml.safe_dump_all(known))
    instances = [document for document in documents if document["kind"] == "Instance"]
    assert len(instances) >= len(files)
    for document in instances:
        spec = read_spec(msgspec.json.decode(json.dumps(document), type=Instance))
        check_spec(spec)
        assert spec.devices_per_pod == 8
