import json

from tests.support.engines import devices_of, engine_with, place, why
from tests.support.manifests import GRANT, INVENTORY, container, grant, node, pod, sidecar
from tests.support.tables import cases


def tenant(name, mib, cores=0, device=0, **fields):
    annotations = grant(main=[(f"n-gpu{device}", mib, cores)])
    return pod(name, 1, mib, cores=cores, nodeName="n", annotations=annotations, **fields)


def unhealthy(manifest):
    record = json.loads(manifest["metadata"]["annotations"][INVENTORY])
    record["devices"][0]["healthy"] = False
    manifest["metadata"]["annotations"][INVENTORY] = json.dumps(record)
    return manifest


def on_port(name, address="", protocol="TCP", **fields):
    return pod(
        name, containers=[container(ports=[{"hostPort": 80, "hostIP": address, "protocol": protocol}])], **fields
    )


FITS = None
CASES = {
    "an exact fit is a fit": ([node("n"), tenant("a", 13000)], pod("p", 1, 3000), FITS),
    "one MiB more is not": ([node("n"), tenant("a", 13000)], pod("p", 1, 3001), "lacks 1 MiB on its roomiest GPU"),
    "gaps on two devices do not add up": (
        [node("n", 2), tenant("a", 13000), tenant("b", 12000, device=1)],
        pod("p", 1, 6048),
        "lacks 2,048 MiB on its roomiest GPU",
    ),
    "a count means distinct devices": (
        [node("n", 2), tenant("a", 15800)],
        pod("p", 2, 500),
        "has room on 1 of the 2 GPUs needed, and lacks 300 MiB on its next roomiest GPU",
    ),
    "too few devices": ([node("n", 2)], pod("p", 3, 1), "has 2 of the 3 GPUs needed"),
    "cores run out": (
        [node("n"), tenant("a", 1, 80)],
        pod("p", 1, 1, cores=30),
        "lacks 10% of the cores on its roomiest GPU",
    ),
    "asking for no cores needs some to be left": (
        [node("n"), tenant("a", 1, 60), tenant("b", 1, 40)],
        pod("p", 1, 1),
        "lacks 1% of the cores on its roomiest GPU",
    ),
    "100 cores needs an idle device": (
        [node("n"), tenant("a", 1)],
        pod("p", 1, 1, cores=100),
        "has no usable idle GPU, and 100 cores asks for one alone",
    ),
    "and keeps others out": (
        [node("n"), tenant("a", 1, 100)],
        pod("p", 1, 1),
        "has no usable GPU that is not taken whole",
    ),
    "slots run out": (
        [node("n", 2, slots=1), tenant("a", 1), pod("b", nodeName="n", annotations=grant(main=[("n-gpu1", 1, 0)]))],
        pod("p", 1, 1),
        "has no free slot on its roomiest GPU",
    ),
    "an unhealthy device takes nothing": ([unhealthy(node("n"))], pod("p", 1, 1), "has the unhealthy GPU n-gpu0"),
    "an exact model is not a prefix": (
        [node("n", model="A100")],
        pod("p", 1, annotations={"moorage.dev/device-models": "A10, T4"}),
        "has the GPU model A100, which the pod does not accept",
    ),
    "a model word is any part in any case": (
        [node("n", model="NVIDIA Z1")],
        pod("p", 1, annotations={"nvidia.com/use-gputype": "q9, z1"}),
        FITS,
    ),
    "a barred word wins": (
        [node("n", model="Z10")],
        pod("p", 1, annotations={"nvidia.com/use-gputype": "z1", "nvidia.com/nouse-gputype": "Z10"}),
        "has the GPU model Z10, which the pod does not accept",
    ),
    "other schedulers' pods count": (
        [node("n", cpu=4), pod("a", cpu="3500m", nodeName="n", schedulerName="default-scheduler")],
        pod("p", cpu=2),
        "lacks 1.5 CPU",
    ),
    "finished pods do not": ([node("n"), tenant("a", 16000, status={"phase": "Failed"})], pod("p", 1), FITS),
    "a resource that no node has": (
        [node("n")],
        pod("p", containers=[container(limits={"example.com/nic": 1})]),
        "lacks 1 of example.com/nic",
    ),
    "a host port on all addresses clashes with any": (
        [node("n"), on_port("a", "10.0.0.1", nodeName="n")],
        on_port("p", "0.0.0.0"),
        "has host port 80/TCP in use",
    ),
    "ports on two addresses do not": (
        [node("n"), on_port("a", "10.0.0.1", nodeName="n")],
        on_port("p", "10.0.0.2"),
        FITS,
    ),
    "nor do two protocols": ([node("n"), on_port("a", nodeName="n")], on_port("p", protocol="UDP"), FITS),
    "a node with only a count gives whole devices": ([node("n", 2, stock=True)], pod("p", 2), FITS),
    "and no shares": (
        [node("n", stock=True)],
        pod("p", 1, 100),
        "publishes no device inventory, so it gives GPUs only whole",
    ),
    "and counts other schedulers' pods": (
        [node("n", stock=True), pod("a", 1, nodeName="n", schedulerName="default-scheduler")],
        pod("p", 1),
        "has no usable GPU that is not taken whole, and lacks 1 of nvidia.com/gpu",
    ),
    "slots are not taken for devices when an inventory is lost": (
        [node("n", 10, stock=True), tenant("a", 1)],
        pod("p", 1),
        "cannot give out GPUs: pods hold shares of them, but its inventory is gone",
    ),
    "a device held with no grant could be any": (
        [node("n", 8), pod("a", 1, nodeName="n")],
        pod("p", 1, 1),
        f"cannot give out GPUs: pod default/a holds some and has no {GRANT} annotation",
    ),
    "which does not stop pods that want none": ([node("n", 8), pod("a", 1, nodeName="n")], pod("p", cpu=1), FITS),
    "containers that fit only one at a time": (
        [node("n")],
        pod("p", containers=[container("a", 1, 9000), container("b", 1, 9000)]),
        "has GPU room for each container, but not for all together",
    ),
    "an init container runs beside earlier sidecars": (
        [node("n")],
        pod("p", initContainers=[sidecar("a", 1, 9000), container("b", 1, 9000)]),
        "has GPU room for each container, but not for all together",
    ),
    "and not beside later ones": (
        [node("n")],
        pod("p", initContainers=[container("b", 1, 9000), sidecar("a", 1, 9000)]),
        FITS,
    ),
}


@cases(("cluster", "newcomer", "miss"), CASES)
def test_fit_and_its_reason_agree(cluster, newcomer, miss):
    engine = engine_with(*cluster)
    assert [reason.example for reason in why(engine, newcomer).reasons] == ([f"n {miss}"] if miss else [])
    assert (place(engine, newcomer) is None) == bool(miss)


def test_containers_are_searched_past_the_greedy_choice():
    sizes = {"a": 5000, "b": 4000, "c": 3000, "d": 3000, "e": 3000, "f": 2000}
    booking = place(
        engine_with(node("n", 2, 10000)), pod("p", containers=[container(k, 1, v) for k, v in sizes.items()])
    )
    first = [sizes[name] for name, devices in devices_of(booking).items() if devices == ["n-gpu0"]]
    assert sum(first) == 10000


def test_an_init_container_reuses_the_device_of_the_app():
    newcomer = pod(
        "p", 1, 6000, initContainers=[container("init", 1, 9000)], annotations={"moorage.dev/policy": "spread"}
    )
    devices = devices_of(place(engine_with(node("n", 4)), newcomer))
    assert devices["init"] == devices["main"]


def test_a_node_with_only_a_count_names_no_devices():
    engine = engine_with(node("n", 3, stock=True))
    assert place(engine, pod("p", 2)).grants == ()
    assert [used.tenants for used in engine.ledger.nodes["n"].devices] == [1, 1, 0]
