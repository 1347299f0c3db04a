"""A container that reports what it was given, and what its stored grant says it should have been.

The expectations are written out here, and use none of the agent's code.
"""

import json
import os
from dataclasses import dataclass, field

from e2e.rig import pods
from e2e.rig.images import Image
from e2e.rig.services import RIG_FILES, STAND_IN_MAJOR, STAND_INS, Agent
from moorage.kube.resources import PODS

_SCRIPT = rb"""#!/bin/sh
env | sed 's/^/env /'
find /dev -type c -o -type b | while read -r path; do
    case $path in
        /dev/null | /dev/zero | /dev/full | /dev/random | /dev/urandom | /dev/tty | /dev/pts/*) ;;
        *) echo "node $path=$(stat -c '%t %T' "$path") $( (: <> "$path") 2>&1 | sed 's/.*: //')" ;;
    esac
done
for path in /etc/ld.so.preload /usr/local/vgpu/libvgpu.so /usr/lib/libcuda.so*; do
    [ -s "$path" ] && echo "file $path=$(cat "$path")"
done
echo end
[ "$1" = once ] || until rm /dev/shm/crash 2> /dev/null; do sleep "$1"; done
"""
# CUDA's images set this variable so.
PROBE = Image("probe", ("probe", "100000"), {"NVIDIA_VISIBLE_DEVICES": "all"}, {"/bin/probe": _SCRIPT})
_MAY_OPEN = "No such device or address"  # The runtime let the call through, and no driver is there to take it.
_WATCHED = ("NVIDIA_VISIBLE_DEVICES", "CUDA_DEVICE_MEMORY_LIMIT", "CUDA_DEVICE_SM_LIMIT")
_LIBRARY = "/usr/local/vgpu/libvgpu.so"
_LIBRARY_TEXT = "a stand-in for HAMi-core"


@dataclass
class Sight:
    nodes: dict[str, str] = field(default_factory=dict)  # The host's name, by the container's.
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


def probe(name="main", *amounts, **fields):
    return pods.container(name, *amounts, image=PROBE, **fields)


def init(name, *amounts, **fields):
    return probe(name, *amounts, command=["probe", "once"], **fields)


def sidecar(name, *amounts, **fields):
    return probe(name, *amounts, restartPolicy="Always", **fields)


def add_agent(cluster, name, handoff, devices=None, *flags, cdi=None, **settings):
    """A node with the probe's image and an agent. Its runtime has CDI only where the agent uses it."""
    node = cluster.add_node(name, cdi=handoff == "cdi" if cdi is None else cdi)
    node.load(PROBE)
    node.path(RIG_FILES).mkdir()
    node.path(library := f"{RIG_FILES}/libvgpu.so").write_text(_LIBRARY_TEXT)
    settings |= {"handoff": handoff, "nvidia": {"hamiCore": library}}
    return Agent(cluster, node, devices or {"machine": "h100"}, *flags, **settings)


def on(agent):
    return {"nodeSelector": {"kubernetes.io/hostname": agent.node.name}}


def seen(cluster, pod, container="main", watched=_WATCHED):
    """Wait for its report."""
    report = cluster.until(lambda: (text := cluster.logs(pod, container)).endswith("end\n") and text, 120)
    sight = Sight()
    for line in report.splitlines()[:-1]:
        kind, _, rest = line.partition(" ")
        name, _, value = rest.partition("=")
        if kind == "node":
            major, minor, opening = value.split(" ", 2)
            assert (int(major, 16), opening) == (STAND_IN_MAJOR, _MAY_OPEN), f"{pod}/{container}: {line}"
            sight.nodes[os.path.relpath(name, "/dev")] = STAND_INS[int(minor, 16)]
        elif kind == "file":
            sight.files[name] = value
        elif name.startswith(watched):
            sight.env[name] = value
    return sight


def granted(cluster, pod, container="main"):
    annotations = cluster.get(PODS, pod)["metadata"]["annotations"]
    return json.loads(annotations["moorage.dev/grant"])["containers"].get(container, [])


def due(shares, inventory, handoff):
    """For whole GPUs or shares of them, on a node without NVIDIA's toolkit."""
    if not shares:
        return Sight(env=dict(PROBE.env))
    devices = {device["id"]: device for device in inventory}
    names = [*(f"nvidia{devices[share['id']]['index']}" for share in shares), "nvidiactl", "nvidia-uvm"]
    visible = ",".join(share["id"] for share in shares) if handoff == "cdi" else "void"
    sight = Sight({name: name for name in names}, {"NVIDIA_VISIBLE_DEVICES": visible})
    if any(share["memoryMiB"] < devices[share["id"]]["memoryMiB"] for share in shares):
        sight.env |= {f"CUDA_DEVICE_MEMORY_LIMIT_{n}": f"{share['memoryMiB']}m" for n, share in enumerate(shares)}
        sight.env["CUDA_DEVICE_SM_LIMIT"] = str(shares[0]["cores"])
        sight.files = {"/etc/ld.so.preload": _LIBRARY, _LIBRARY: _LIBRARY_TEXT}
    return sight


def check_pod(cluster, manifest, inventory, handoff):
    """Hold each container to its grant, and the grant to the request. Returns how many have devices."""
    name, spec, served = manifest["metadata"]["name"], manifest["spec"], 0
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        sight = seen(cluster, name, container["name"])
        shares, limits = granted(cluster, name, container["name"]), container["resources"]["limits"]
        assert len(shares) == int(limits.get("nvidia.com/gpu", 0))
        if "nvidia.com/gpumem" in limits:
            assert {share["memoryMiB"] for share in shares} == {int(limits["nvidia.com/gpumem"])}
        assert sight == due(shares, inventory, handoff), f"{name}/{container['name']}"
        served += bool(shares)
    return served


def incarnations(cluster):
    """For each pod, what would change if it failed or any of its containers were made again."""
    return {
        pod["metadata"]["name"]: (
            pod["status"]["phase"],
            pod["metadata"].get("annotations", {}).get("moorage.dev/grant"),
            [
                (each.get("containerID"), each["restartCount"], *each["state"])
                for each in (
                    *pod["status"].get("initContainerStatuses", ()),
                    *pod["status"].get("containerStatuses", ()),
                )
            ],
        )
        for pod in cluster.all(PODS)
    }


def settled(cluster):
    """The same, once every pod is reported to run."""

    def is_ready(pod):
        return any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))

    cluster.until(lambda: all(map(is_ready, cluster.all(PODS))))
    return incarnations(cluster)
