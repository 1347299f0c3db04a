"""The chart's admission policies are in force during the other tests, and the audit log shows what they refuse."""

import json

import pytest

from e2e.probe import add_agent, check_pod, probe
from e2e.rig import audit
from e2e.rig.pods import pod
from tests.support.manifests import GRANT, INVENTORY, grant, node


def test_not_even_an_administrator_forges_a_grant_and_an_agent_keeps_to_its_own_node(cluster):
    agent = add_agent(cluster, "mine", "cdi")
    agent.ready()
    cluster.add(tenant := pod("tenant", probe("main", 1, 4000)))
    assert check_pod(cluster, tenant, agent.inventory(), "cdi") == 1

    larger = grant(main=[(agent.inventory()[0]["id"], 81920, 100)])
    with pytest.raises(AssertionError, match="only Moorage's scheduler may"):
        cluster.kubectl("annotate", "--overwrite", "pod/tenant", f"{GRANT}={larger[GRANT]}")

    cluster.add(node("theirs"))
    theirs = json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "theirs"}})
    withdrawal = json.dumps({"metadata": {"annotations": {INVENTORY: None}}})
    with pytest.raises(AssertionError, match="its own node, which is mine"):
        cluster.kubectl("patch", "--filename=-", "--patch", withdrawal, stdin=theirs, kubeconfig=agent.pod.kubeconfig)
    with pytest.raises(AssertionError, match='cannot list resource "secrets"'):
        cluster.kubectl("get", "secrets", kubeconfig=agent.pod.kubeconfig)

    cluster.until(lambda: len(audit.refusals(by_tests=True)) == 2)
    by_policy, by_rbac = audit.refusals(by_tests=True)
    assert "moorage-agent may not patch /api/v1/nodes/theirs" in by_policy
    assert "moorage-agent may not list /api/v1/namespaces/default/secrets" in by_rbac
