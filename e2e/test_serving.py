"""A real language model split over two pods, and who may learn of it from the assembler."""

import json
import urllib.request

import pytest

from e2e.probe import add_agent
from e2e.rig.instances import add_instance, member_template, said, status_of
from e2e.rig.pods import MODEL, TORCH, TORCH_PREFIX, WORKLOADS, container, pod, with_torch
from e2e.rig.tools import run
from moorage.kube.resources import PODS
from tests.support.gangs import HOST

STATEFUL_SETS = "/apis/apps/v1/namespaces/default/statefulsets"
CHIP = "huawei.com/Ascend910"  # Pods with these get a rank table, which only they may read.
PROMPTS, COUNT = ("The ship came into the harbour, and the captain", "A computer program is"), 24
PORT = 8123
SERVER = f"""
    echo "run: $MOORAGE_RUN"
    echo "table: $(tr -d '\\n' < "$RANK_TABLE_FILE")"
    exec python '{WORKLOADS}/serve.py' '{MODEL}'
"""


def add_language_model(cluster):
    add_instance(cluster, "gpt", model="distilgpt2", engine="generic", pods=2, parallel={"pipeline": 2}, port=PORT)
    main = container(image=TORCH, limits={CHIP: 1}, command=["sh", "-c", SERVER])
    spec = {
        "replicas": 2,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"moorage.dev/instance": "gpt"}},
        "template": member_template("gpt", with_torch(pod("gpt", main)), f"{HOST}=STRICT_SPREAD"),
    }
    cluster.call("POST", STATEFUL_SETS, {"metadata": {"name": "gpt"}, "spec": spec})


def routing(cluster):
    """For each member, whether it has the serving label, and whether it is Ready."""
    return {
        each["metadata"]["name"]: (
            each["metadata"]["labels"].get("moorage.dev/serving") == "true",
            ("Ready", "True") in {(one["type"], one["status"]) for one in each["status"].get("conditions", ())},
        )
        for each in cluster.all(PODS)
        if each["metadata"].get("labels", {}).get("moorage.dev/instance") == "gpt"
    }


def complete(address, prompt):
    body = json.dumps({"prompt": prompt, "count": COUNT}).encode()
    with urllib.request.urlopen(f"http://{address}:{PORT}", body) as answer:
        return json.load(answer)["tokens"]


def call_from_a_pod(cluster, assembler, name, requests, labels=None):
    """The assembler's status and answer for each. The pod has tokens for the assembler and for the API server."""
    env = [{"name": "CA", "value": assembler.authority}]
    call = ["python", f"{WORKLOADS}/call.py", assembler.url, json.dumps(requests)]
    command = ["sh", "-c", '"$@" && exec sleep 1000', "sh", *call]
    main = container(image=TORCH, command=command, env=env, volumeMounts=[{"name": "tokens", "mountPath": "/tokens"}])
    tokens = ({"path": "assembler", "audience": "moorage.dev/assembler"}, {"path": "api"})
    volume = {"name": "tokens", "projected": {"sources": [{"serviceAccountToken": each} for each in tokens]}}
    cluster.add(with_torch(pod(name, main, labels=labels, volumes=[volume], restartPolicy="Never")))
    return json.loads(cluster.until(lambda: (text := cluster.logs(name)).endswith("\n") and text))


def check_that_outsiders_are_refused(cluster, assembler, addresses):
    saved, (instance_run,) = status_of(cluster, "gpt"), said(cluster, "gpt-0", "run")
    # This poses as the master's launcher. If it counted, the instance would restart.
    report = {"launcher": saved["seats"][0].rpartition("/")[2], "sequence": 10**6, "activity": "failed"}
    asks = {
        "join": {"path": "/v1/check-in", "body": report | {"run": instance_run, "claimsMaster": True}},
        "read": {"path": f"/v1/rank-table?run={instance_run}"},
    }
    tokens = {"no token": "", "the API server's token": "/tokens/api", "its token": "/tokens/assembler"}
    requests = {f"{verb} with {kind}": asks[verb] | {"token": tokens[kind]} for verb in asks for kind in tokens}
    unknown = {name: 401 for name in requests if not name.endswith("its token")}

    add_instance(cluster, "other", model="none", pods=1, cpuOnly=True)
    cluster.until(lambda: status_of(cluster, "other"))
    neighbour = call_from_a_pod(cluster, assembler, "neighbour", requests, {"moorage.dev/instance": "other"})
    cluster.until(lambda: status_of(cluster, "other")["phase"] == "Assembling")  # The token decides what it joins.
    stranger = call_from_a_pod(cluster, assembler, "stranger", requests)

    def statuses(answers):
        return {name: status for name, (status, _) in answers.items()}

    assert statuses(stranger) == unknown | {"join with its token": 403, "read with its token": 403}
    assert statuses(neighbour) == unknown | {"join with its token": 200, "read with its token": 409}
    order = json.loads(neighbour["join with its token"][1])
    assert (order["action"], order.get("start")) == ("wait", None)
    assert not any(address in json.dumps([neighbour, stranger]) for address in addresses)
    assert status_of(cluster, "gpt") == saved


@pytest.mark.timeout(600)
def test_a_model_in_two_pods_answers_as_one_process_does_and_is_closed_to_outsiders(cluster, assembler):
    agents = [add_agent(cluster, route, route, {"machine": "910b"}) for route in ("cdi", "directory")]
    for agent in agents:
        agent.node.load(TORCH)
        agent.node.load(assembler.launcher_image)
        agent.ready(CHIP)
    add_language_model(cluster)
    expected = json.loads(run(TORCH_PREFIX / "bin/python", WORKLOADS / "generate.py", MODEL, str(COUNT), *PROMPTS))
    assert all(len(set(tokens)) > 5 for tokens in expected)

    (endpoint,) = cluster.until(lambda: [name for name, marks in routing(cluster).items() if all(marks)], 300)
    address = cluster.get(PODS, endpoint)["status"]["podIP"]
    assert [complete(address, prompt) for prompt in PROMPTS] == expected
    assert routing(cluster) == {"gpt-0": (True, True), "gpt-1": (False, False)}
    assert [said(cluster, name, "layers") for name in ("gpt-0", "gpt-1")] == [["[0, 1, 2]"], ["[3, 4, 5]"]]
    assert cluster.bound("gpt-0") != cluster.bound("gpt-1")

    addresses = [cluster.get(PODS, name)["status"]["podIP"] for name in ("gpt-0", "gpt-1")]
    (table,) = map(json.loads, said(cluster, "gpt-1", "table"))
    assert [server["container_ip"] for server in table["server_list"]] == addresses
    check_that_outsiders_are_refused(cluster, assembler, addresses)
    assert complete(address, PROMPTS[0]) == expected[0]
    assert (status_of(cluster, "gpt")["phase"], status_of(cluster, "gpt")["restarts"]) == ("Running", 0)
