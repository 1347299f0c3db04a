"""All that differs between a pod of the chart's and the process that the rig runs in its place.

The rig has no image of Moorage, no DNS and no routing to Services. docs/testing.md lists the same differences.
"""

import base64
import ssl
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

from e2e.rig.cluster import Cluster
from e2e.rig.enclosure import GATEWAY
from e2e.rig.tools import RigError
from moorage.kube.resources import CONFIG_MAPS, PODS, Resource
from tests.support.helm import NAMESPACE

_SECRETS = Resource("", "v1", "secrets", namespaced=True)
_SERVICES = Resource("", "v1", "services", namespaced=True)
_ACCOUNTS = Resource("", "v1", "serviceaccounts", namespaced=True)
_SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", namespaced=True)
_ACCOUNT_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class MappedPod:
    """Its one container, as a process that will listen at `address`. Its volumes are written into `directory`."""

    def __init__(self, cluster: Cluster, pod: dict, directory: Path, address: str = GATEWAY) -> None:
        self.name, self.labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        self.kubeconfig = directory / "kubeconfig"
        self._cluster, self._pod, self._directory, self._address = cluster, pod, directory, address
        (self._container,) = pod["spec"]["containers"]
        self._paths: dict[str, Path] = {}
        directory.mkdir(exist_ok=True)
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in self._container["volumeMounts"]:
            self._mount(volumes[mount["name"]], mount["mountPath"])

    def argv(self, urls: dict[str, str] | None = None) -> list[str]:
        """`urls` gives what to put in place of a Service's."""
        program, *arguments = *self._container["command"], *self._container["args"]

        def mapped(word: str) -> str:
            name, equals, value = word.partition("=")
            for inside, outside in self._paths.items():
                if Path(value).is_relative_to(inside):
                    return f"{name}={outside / Path(value).relative_to(inside)}"
            return name + equals + (urls or {}).get(value, value)

        variables = (mapped(f"{each['name']}={self._value_of(each)}") for each in self._container.get("env", ()))
        executable = str(Path(sys.executable).with_name(program))
        return ["env", f"KUBECONFIG={self.kubeconfig}", *variables, executable, *map(mapped, arguments)]

    @property
    def authority(self) -> str:
        """The certificate of the CA that signed its own."""
        return (self._directory / "tls/ca.crt").read_text()

    def port(self, name: str) -> int:
        return next(port["containerPort"] for port in self._container["ports"] if port["name"] == name)

    def is_ready(self) -> bool:
        """By the pod's own probe."""
        return bool(self.ask(self._container["readinessProbe"]["httpGet"]["path"]))

    def ask(self, path: str) -> str:
        """The answer to an administrator's GET on the probe's port, or nothing for an error."""
        probe = self._container["readinessProbe"]["httpGet"]
        url = f"{probe['scheme'].lower()}://{self._address}:{self.port(probe['port'])}{path}"
        token = self._cluster.plane.credentials.token
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
        trust = ssl.create_default_context(cadata=self.authority)
        trust.check_hostname = False  # The certificate is for a Service's name.
        try:
            with urllib.request.urlopen(request, context=trust, timeout=30) as answer:
                return answer.read().decode()
        except OSError:
            return ""

    def _value_of(self, variable: dict) -> str:
        if "valueFrom" not in variable:
            return variable.get("value", "")
        section, field = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
        return self._pod[section][field]

    def _mount(self, volume: dict, path: str) -> None:
        if path == _ACCOUNT_MOUNT:
            self._write_kubeconfig()
        elif "hostPath" in volume:
            if volume["hostPath"]["path"] != path:
                raise RigError(f"{self.name} has {volume['hostPath']['path']} at {path}, which the rig cannot map.")
        else:
            self._paths[path] = outside = self._directory / volume["name"]
            outside.mkdir(exist_ok=True)
            for name, content in self._files_of(volume).items():
                (outside / name).write_text(content)

    def _files_of(self, volume: dict) -> dict[str, str]:
        if "emptyDir" in volume:
            return {}
        if source := volume.get("secret"):
            stored = self._cluster.call("GET", _SECRETS.path(NAMESPACE, source["secretName"]))["data"]
            files = {key: base64.b64decode(value).decode() for key, value in stored.items()}
        else:
            source = volume["configMap"]
            files = self._cluster.call("GET", CONFIG_MAPS.path(NAMESPACE, source["name"]))["data"]
        return {item["path"]: files[item["key"]] for item in source["items"]} if "items" in source else files

    def _write_kubeconfig(self) -> None:
        """With a token such as the kubelet asks for: bound to the pod, and so to its node."""
        owner = {"apiVersion": "v1", "kind": "Pod", "name": self.name, "uid": self._pod["metadata"]["uid"]}
        path = _ACCOUNTS.path(NAMESPACE, self._pod["spec"]["serviceAccountName"], "token")
        answer = self._cluster.call("POST", path, {"spec": {"boundObjectRef": owner, "expirationSeconds": 86400}})
        credentials = replace(self._cluster.plane.credentials, token=answer["status"]["token"])
        self.kubeconfig.write_bytes(credentials.kubeconfig(self._cluster.plane.server))


class MappedService:
    """Its one port, which leads to `pod` on the bridge."""

    def __init__(self, cluster: Cluster, name: str, pod: MappedPod) -> None:
        self._cluster, self._name, self._pod = cluster, name, pod
        self._spec = cluster.call("GET", _SERVICES.path(NAMESPACE, name))["spec"]
        (self._port,) = self._spec["ports"]
        self._target = pod.port(self._port["targetPort"])
        host = f"{name}.{NAMESPACE}.svc"
        self.url = f"https://{host}:{self._target}"
        self.urls = {f"https://{host}:{self._port['port']}".removesuffix(":443"): self.url}

    def selects_its_pod(self) -> bool:
        labels = self._cluster.call("GET", PODS.path(NAMESPACE, self._pod.name))["metadata"]["labels"]
        return self._spec["selector"].items() <= labels.items()

    def publish(self) -> None:
        """For the API server, which is told to call endpoints in place of a Service's own address."""
        manifest = {
            "metadata": {"name": self._name, "labels": {"kubernetes.io/service-name": self._name}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [GATEWAY], "conditions": {"ready": True}}],
            "ports": [{"name": self._port["name"], "port": self._target}],
        }
        self._cluster.call("POST", _SLICES.path(NAMESPACE), manifest)


def host_aliases(*services: str) -> list[dict]:
    """What a pod needs in place of DNS."""
    return [{"ip": GATEWAY, "hostnames": [f"{name}.{NAMESPACE}.svc" for name in services]}]
