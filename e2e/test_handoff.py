"""Each container gets exactly its grant, on both routes, whatever restarts meanwhile."""

import json
import random
import signal

import pytest

from e2e.probe import add_agent, check_pod, incarnations, init, on, probe, seen, settled, sidecar
from e2e.rig.pods import pod
from e2e.rig.services import RIG_FILES
from moorage.kube.resources import PODS

ROUTES = ("cdi", "directory")
SLOTS = 8  # For each of 8 GPUs: far fewer than the containers, so they are used again.


def burst(agent, sizes):
    """25 containers with devices. No two shares are of one size, so none can pass for another."""

    def share(make=probe, name="main", gpus=1, **fields):
        mib = sizes.pop()
        return make(name, gpus, mib, cores=1 + mib % 12, **fields)

    shapes = [
        ([probe("main", 2)], []),
        ([probe("main", 1)], []),
        *(([share()], []) for _ in range(5)),
        ([share(gpus=3)], []),
        ([probe("main", 1, percent=7)], []),
        ([share(securityContext={"runAsUser": 1000})], []),
        ([share()], [share(init, "prepare")]),
        ([share()], [share(init, "prepare", gpus=2)]),
        ([probe()], [share(init, "prepare")]),
        *(([share()], [share(sidecar, "beside")]) for _ in range(2)),
        ([share(), share(name="second"), probe("plain")], []),
        ([share()], [share(init, "first"), share(sidecar, "beside"), share(init, "last")]),
    ]
    # Every burst has the same names.
    return [
        pod(f"{agent.node.name}-{number}", *containers, initContainers=inits, **on(agent))
        for number, (containers, inits) in enumerate(shapes)
    ]


def survivor(agent):
    """A restarted kubelet kills a pod with a finished init container, unless the plugin is back within a second."""
    main = probe("main", 1, 900, cores=3, command=["probe", "1"])
    return pod(f"{agent.node.name}-survivor", main, initContainers=[init("prepare", 1, 800)], **on(agent))


def all_admitted(cluster):
    pods = cluster.all(PODS)
    assert not [pod["status"] for pod in pods if pod["status"]["phase"] == "Failed"]
    return all("containerStatuses" in pod["status"] for pod in pods)


def tickets_on_disk(agent):
    specs, directories = agent.node.path("/run/cdi"), agent.node.path("/var/lib/moorage/tickets/v1")
    return {path.stem.removeprefix("moorage-") for path in (*specs.glob("*"), *directories.glob("*"))}


@pytest.mark.timeout(600)
def test_a_hundred_containers_on_each_route_across_restarts(cluster):
    agents = {route: add_agent(cluster, route, route, slots=SLOTS) for route in ROUTES}
    sizes = random.Random(1).sample(range(1000, 9000), 400)
    served = dict.fromkeys(ROUTES, 0)

    def check(route, manifests):
        inventory = agents[route].inventory()
        return sum(check_pod(cluster, manifest, inventory, route) for manifest in manifests)

    for agent in agents.values():
        agent.ready()
        assert agent.allocatable() == 8 * SLOTS
        cluster.add(survivor(agent))
    survivors = settled(cluster)

    for agent_signal, kubelet_signal in (
        (None, signal.SIGTERM),
        (signal.SIGTERM, None),
        (signal.SIGKILL, signal.SIGKILL),
        (None, None),
    ):
        bursts = {route: burst(agent, sizes) for route, agent in agents.items()}
        for side_by_side in zip(*bursts.values(), strict=True):
            cluster.add(*side_by_side)
        # A pod that arrives while no plugin is there fails for good. These have arrived, and are being started.
        cluster.until(lambda: all_admitted(cluster))
        for agent in agents.values() if agent_signal else ():
            agent.restart(agent_signal)
        for route in ROUTES:
            served[route] += check(route, bursts[route])
        running = settled(cluster)
        for agent in agents.values() if kubelet_signal else ():
            agent.node.restart_kubelet(kubelet_signal)
            # The kubelet admits the pods that it finds before it admits a new one.
            late = pod(f"{agent.node.name}-late", probe("main", 1, sizes.pop()), **on(agent))
            agent.ready()
            cluster.add(late)
            check(agent.node.name, [late])
        now = settled(cluster)
        assert {name: now[name] for name in running} == running
        for name in now.keys() - survivors.keys():
            cluster.remove(PODS, name)
        assert incarnations(cluster) == survivors

    assert served == {"cdi": 100, "directory": 100}
    for route, agent in agents.items():
        name = f"{route}-survivor"
        cluster.until(lambda agent=agent: len(tickets_on_disk(agent)) == 2)
        # A container that crashes now is served by an agent and a kubelet that never saw it start.
        cluster.kubectl("exec", name, "--container=main", "--", "touch", "/dev/shm/crash")
        cluster.until(lambda name=name: incarnations(cluster)[name][2][-1][1:] == (1, "running"))
        assert check(route, [survivor(agent)]) == 2
        assert agent.memory_mib() <= 100
        assert "Traceback" not in agent.daemon.log()


def test_the_driver_comes_from_the_toolkits_spec_and_its_other_gpus_do_not(cluster):
    agents = {route: add_agent(cluster, route, route, {"machine": "h100", "missing": True}) for route in ROUTES}
    for agent in agents.values():
        agent.node.path(f"{RIG_FILES}/libcuda").write_text("the driver")
        names = ("nvidiactl", "nvidia7")
        node = {name: {"path": f"/dev/{name}", "hostPath": f"{RIG_FILES}/dev/{name}"} for name in names}
        library = {
            "hostPath": f"{RIG_FILES}/libcuda",
            "containerPath": "/usr/lib/libcuda.so.570.1",
            "options": ["ro", "bind"],
        }
        spec = {
            "cdiVersion": "0.5.0",
            "kind": "nvidia.com/gpu",
            "devices": [{"name": "all", "containerEdits": {"deviceNodes": [node["nvidia7"]]}}],
            "containerEdits": {"deviceNodes": [node["nvidiactl"]], "mounts": [library]},
        }
        agent.node.path("/run/cdi/nvidia.json").write_text(json.dumps(spec))
        agent.simulate({"machine": "h100"})
    for route, agent in agents.items():
        agent.ready()
        wanted = {"nvidia.com/use-gpuuuid": agent.inventory()[3]["id"]}
        cluster.add(pod(route, probe("main", 1), annotations=wanted, **on(agent)))
    for route in ROUTES:
        sight = seen(cluster, route)
        assert sight.nodes == {"nvidia3": "nvidia3", "nvidiactl": "nvidiactl"}
        assert sight.env == {"NVIDIA_VISIBLE_DEVICES": "void"}
        assert sight.files["/usr/lib/libcuda.so.570.1"] == "the driver"


def test_a_runtime_that_ignores_cdi_gives_no_device(cluster):
    add_agent(cluster, "deaf", "cdi", cdi=False).ready()
    cluster.add(pod("whole", probe("main", 1)), pod("share", probe("main", 1, 4000)))
    for name in ("whole", "share"):
        sight = seen(cluster, name)
        assert sight.nodes == {}
        assert sight.env["NVIDIA_VISIBLE_DEVICES"] == "void"
