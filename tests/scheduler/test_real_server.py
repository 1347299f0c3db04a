import json

from prometheus_client.parser import text_string_to_metric_families

from moorage.kube.resources import EVENTS, NODES, PODS
from tests.support.audit import overcommitments
from tests.support.manifests import GRANT, condition_of, container, node, pod, shares_of
from tests.support.sandbox import wait_until


def test_places_explains_and_retries(live):
    live.add(node("n", mib=24000, slots=20), node("stock", 2, stock=True))
    scheduler = live.start()
    live.add(*(pod(f"p{index:02}", 1, 2100) for index in range(12)), pod("bytes", 1, "8Gi"), pod("whole", 2))

    waiting = live.waiting("p11")
    assert (waiting["reason"], waiting["message"][:44]) == (
        "Unschedulable",
        "short of GPU memory: n lacks 1,200 MiB on it",
    )
    assert live.waiting("bytes", "write 8192")["reason"] == "InvalidRequest"
    assert live.bound("whole") == "stock"
    assert GRANT not in live.get(PODS, "whole")["metadata"].get("annotations", {})
    wait_until(lambda: waiting["message"] in [event["message"] for event in live.all(EVENTS)])

    live.call("PATCH", PODS.path("default", "p00", "status"), {"status": {"phase": "Succeeded"}})
    assert live.bound("p11") == "n"
    assert shares_of(live.get(PODS, "p11")) == {"main": [("n-gpu0", 2100, 0)]}
    assert condition_of(live.get(PODS, "p11"))["status"] == "True"
    assert overcommitments(live.all(NODES), live.all(PODS)) == {}

    def sample(name, **labels):
        samples = (s for family in text_string_to_metric_families(scheduler.get("/metrics")) for s in family.samples)
        return next(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    wait_until(lambda: sample("moorage_binds_total") == 13)
    assert sample("moorage_pending_pods", state="invalid") == 1
    assert sample("moorage_devices_allocated", model="Z1") == 23100 / 24000


def test_init_containers_shrink_when_the_kubelet_reports_them_done(live):
    live.add(node("n"), pod("first", 1, 6000, initContainers=[container("init", 1, 9000)]), pod("second", 1, 10000))
    live.start()
    live.waiting("second", "lacks 3,000 MiB")
    done = {"name": "init", "state": {"terminated": {"exitCode": 0}}, "image": "i", "imageID": "i", "ready": True}
    live.call("PATCH", PODS.path("default", "first", "status"), {"status": {"initContainerStatuses": [done]}})
    assert live.bound("second") == "n"


def test_a_stopped_leader_exits_cleanly_and_the_standby_takes_over(live):
    live.add(node("n"), pod("first", 1))
    leader, standby = live.start(), live.standby()
    live.bound("first")
    wait_until(lambda: standby.get("/readyz"))
    assert (standby.get("/healthz"), standby.get("/leader")) == ("ok\n", None)

    assert leader.process.stop() == 0
    records = [json.loads(line) for line in leader.process.log_path.read_text().splitlines()]
    assert {record["level"] for record in records} == {"info"}
    live.add(pod("second", 1))
    live.waiting("second", "short of GPU memory")
