"""The doctor's table of needs against the roles that the real Helm renders from the chart."""

import itertools

import pytest

from moorage.agent.settings import read_settings
from moorage.doctor.installation import Role, components_of
from moorage.doctor.needs import Need, needs_of
from moorage.doctor.objects import Workload
from tests.doctor.clinic import read
from tests.support.helm import Helm, one

VALUES = {
    "the defaults": {},
    "an extender, Ascend's records and other namespaces": {
        "mode": "both",
        "extender": {"image": "example.com/kube-scheduler"},
        "leaseNamespace": "leases",
        "agent": {"vendor": "ascend", "settings": {"health": {"ascendRecords": True, "policyConfigMap": "ops/faults"}}},
    },
}


def granted(objects, component):
    """By the chart's own roles. Those built into Kubernetes are for the kube-scheduler beside it."""
    roles = {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]): o for o in objects}
    account = component.account.split(":")[2:]
    for binding in (each for each in objects if each["kind"].endswith("RoleBinding")):
        namespace, reference = binding["metadata"].get("namespace"), binding["roleRef"]
        if any([each.get("namespace"), each["name"]] == account for each in binding["subjects"]):
            for rule in roles.get((reference["kind"], namespace, reference["name"]), {"rules": []})["rules"]:
                parts = rule["verbs"], rule["resources"], rule.get("resourceNames", [""]), rule["apiGroups"]
                for verb, path, name, group in itertools.product(*parts):
                    resource, _, subresource = path.partition("/")
                    yield Need(verb, resource, subresource, namespace or "", name, group)


@pytest.mark.parametrize("values", VALUES.values(), ids=list(VALUES))
def test_the_needs_are_exactly_what_the_chart_grants(values):
    objects = Helm().render(values)
    components = components_of([read(Workload, o) for o in objects if o["kind"] in ("Deployment", "DaemonSet")])
    assert sorted(component.role for component in components) == sorted(Role)
    (agent,) = (component for component in components if component.role is Role.AGENT)
    config_map, key = agent.source_of("--config")
    health = read_settings(one(objects, "ConfigMap", config_map)["data"][key], "", {}).health
    for component in components:
        assert set(map(str, needs_of(component, health))) == set(map(str, granted(objects, component)))
