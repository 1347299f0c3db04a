"""Each finding, with an installation that has it and a like one that does not."""

import json
from dataclasses import fields, replace

import pytest
from msgspec.structs import replace as changed

from moorage.dialects.catalog import DEFAULT_CATALOG, NVIDIA_ROW, Catalog
from moorage.doctor.checks import agents, crds, leaders, ledger, rights, runtime, webhook
from moorage.doctor.examine import examine
from moorage.doctor.facts import Listing
from moorage.doctor.findings import Ailment, Status, Unknown
from moorage.drivers.simulated import MACHINES, Description, survey_of
from moorage.placement.ledger import Ledger
from moorage.sandbox.fleet import NodeSpec, node_manifest
from moorage.scheduler.state.cluster import Cluster
from tests.doctor import clinic
from tests.doctor.clinic import SOUND, ago, authority, component, gang, leadership, node, nodes, pods, tenant, trial
from tests.support.manifests import GRANT, INVENTORY, pod

HEALTH, LOCK, REGISTER = "moorage.dev/health", "hami.io/mutex.lock", "hami.io/node-nvidia-register"
CDI = "handoff: cdi"
CANNOT_CALL = 'failed calling webhook "accelerators.moorage.dev": x509: certificate has expired'


def one_node(**options):
    return {"nodes": nodes(node(**options)), "pods": pods()}


def on_runtime(version, settings=CDI):
    return one_node(runtime=version) | {"agent_settings": settings}


def in_phase(phase):
    return {HEALTH: json.dumps({"version": 1, "devices": {"n1-gpu0": {"phase": phase}}})}


def led_by(scheduler):
    return {"leaderships": [scheduler, leadership("assembler")]}


def with_ca(*days):
    return {"webhooks": [clinic.webhook(b"".join(map(authority, days)))]}


def with_class(name):
    return {"catalog": Catalog(vendors=(changed(NVIDIA_ROW, runtime_class=name), *DEFAULT_CATALOG.vendors[1:]))}


def with_policies(*names):
    return {"policies": clinic.heads(*names), "policy_bindings": list(map(clinic.binding, names))}


def drop_status(name, spec):
    if name.startswith("gangs"):
        del spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]


def numbered(*numbers):
    def holder(index, number):
        share = {"id": "n1-gpu0", "memoryMiB": 100, "cores": 0, "number": number}
        record = json.dumps({"version": 1, "containers": {"main": [share]}})
        return pod(f"p{index}", 1, 100, nodeName="n1", annotations={GRANT: record})

    return {"pods": pods(*(holder(index, number) for index, number in enumerate(numbers)))}


# By finding: a sound change to the facts, a broken one, and what the finding then names.
CASES = {
    "crd-missing": ({}, {"definitions": dict(list(SOUND.definitions.items())[1:])}, "defrags.moorage.dev"),
    "crd-not-established": ({}, {"definitions": clinic.definitions("False")}, "defrags.moorage.dev"),
    "crd-different": (
        {"definitions": clinic.definitions(edit=lambda _name, spec: spec.update(conversion={"strategy": "None"}))},
        {"definitions": clinic.definitions(edit=drop_status)},
        "gangs.moorage.dev at spec.versions[0].schema.openAPIV3Schema.properties.status",
    ),
    "no-leader": (
        {"components": [], "leaderships": [leadership("scheduler"), leadership("assembler", None)]},
        led_by(leadership("scheduler", "")),
        "kube-system/moorage-scheduler",
    ),
    "lease-stale": (
        led_by(leadership("scheduler", age=600, renewed=True)),
        led_by(leadership("scheduler", age=16)),
        "a last renewed it at 2029-12-31T23:59:44Z",
    ),
    "no-replica-ready": ({}, {"components": [component("scheduler", ready=0, replicas=0)]}, "scheduler: 0 of 0"),
    "replicas-unready": (
        {"components": [component("assembler", ready=1, replicas=1)]},
        {"components": [component("assembler", ready=1)]},
        "moorage-system/moorage-assembler: 1 of 2",
    ),
    "right-missing": ({}, {"refusals": ["x may not list pods"]}, "x may not list pods"),
    "grants-unprotected": ({}, {"policies": [], "policy_bindings": []}, "no ValidatingAdmissionPolicy"),
    "policy-missing": (
        {"components": [component("scheduler")]} | with_policies(*clinic.POLICIES[:-1]),
        with_policies(*clinic.POLICIES[1:]),
        "RELEASE-grants",
    ),
    "policy-unbound": ({}, {"policy_bindings": [clinic.binding(name, "Warn") for name in clinic.POLICIES]}, "agent"),
    "webhook-unconfigured": (
        {"webhooks": [], "agent_settings": CDI, "components": [component("scheduler")]},
        {"webhooks": [], "agent_settings": CDI},
        "moorage-scheduler",
    ),
    "webhook-no-endpoints": ({}, {"ready_endpoints": {"a/b": 0}}, "a/b"),
    "webhook-no-ca": ({}, {"webhooks": [clinic.webhook(b"\xff not PEM")]}, "accelerators.moorage.dev"),
    "webhook-ca-expired": (with_ca(-1, 365), with_ca(-1), "2029-12-31"),
    "webhook-ca-expiring": (with_ca(31), with_ca(29), "2030-01-30"),
    "webhook-silent": (
        {"trial": clinic.refused('admission webhook "accelerators.moorage.dev" denied the request')},
        {"trial": clinic.refused(CANNOT_CALL)},
        "certificate has expired",
    ),
    "webhook-passed-by": (
        {"trial": trial(None, namespace_labels={"hami.io/webhook": "ignore"})},
        {"trial": trial(None)},
        "namespace default",
    ),
    "no-accelerators": (one_node(stock=True), one_node(gpus=0), "nodes seen: 1"),
    "inventory-unreadable": ({}, one_node(notes={INVENTORY: '{"version": 9}'}), "version 9"),
    "node-unserved": (
        {"nodes": nodes(node(), node("n2", gpus=0))},
        {"nodes": nodes(node(), node("n2", gpus=0, labels={"nvidia.com/gpu.present": "true"}))},
        "n2",
    ),
    "no-slots": ({}, one_node(offered=0), "n1"),
    "slots-differ": (one_node(gpus=2), one_node(gpus=2, offered=2), "nvidia.com/gpu is 2, and the inventory has 20"),
    "agent-unready": ({"pods": pods(agent="False"), "components": []}, {"pods": pods(agent="False")}, "n1"),
    "devices-closed": (
        one_node(device={"closed": "is cordoned"}, notes=in_phase("OutOfService")),
        one_node(device={"closed": "has no agent running"}),
        "n1: each has no agent running",
    ),
    "two-plugins": (
        one_node(stock=True) | {"pods": pods(clinic.plugin_pod("nvidia-device-plugin-daemonset"))},
        {"pods": pods(clinic.plugin_pod("nvidia-device-plugin-daemonset"))},
        "Moorage's agent and default/nvidia-device-plugin-daemonset",
    ),
    "two-registers": (one_node(notes={"hami.io/node-dcu-register": ""}), one_node(notes={REGISTER: "[]"}), REGISTER),
    "agent-notice": ({}, one_node(notes={"moorage.dev/agent-notice": "no driver"}), "n1: no driver"),
    "device-needs-person": (one_node(notes=in_phase("Resetting")), one_node(notes=in_phase("NeedsPerson")), "n1-gpu0"),
    "health-unreadable": ({}, one_node(notes={HEALTH: "{"}), "n1"),
    "agent-settings-invalid": ({"agent_settings": "slots: 4"}, {"agent_settings": "slot: 4"}, "slot"),
    "directory-needs-containerd": (
        on_runtime("cri-o://1.31.0", "nodes: [{names: [n1], handoff: cdi}]"),
        on_runtime("cri-o://1.31.0", "nodes: [{names: [n10], handoff: cdi}]"),
        "n1: cri-o://1.31.0",
    ),
    "runtime-lacks-cdi": (
        on_runtime("containerd://1.6.8", ""),
        on_runtime("containerd://1.6.8", "nodes: [{labels: {kubernetes.io/hostname: n1}, handoff: cdi}]"),
        "containerd://1.6.8",
    ),
    "cdi-may-be-off": (on_runtime("containerd://2.0.0-k3s1"), on_runtime("containerd://1.7.27"), "1.7.27"),
    "limits-unwired": (
        one_node(device={"dedicated": True}) | {"trial": trial(wired=False)},
        {"trial": trial(wired=False)},
        "n1",
    ),
    "runtime-class-missing": (with_class("nvidia"), with_class("kata"), "kata, for pods that ask for nvidia.com/gpu"),
    "shares-only-booked": (one_node(slots=1, device={"enforced": False}), one_node(device={"enforced": False}), "n1"),
    "grant-unreadable": (
        one_node(stock=True) | {"pods": pods(pod("bare", 1, nodeName="n1"))},
        {"pods": pods(pod("bare", 1, nodeName="n1"))},
        "pod default/bare holds some and has no moorage.dev/grant",
    ),
    "grant-unlisted": ({}, {"pods": pods(tenant("lost", device="GPU-x"))}, "pod default/lost holds GPU-x"),
    "grants-contradict": (numbered(0, 1), numbered(0, 0), "n1: n1-gpu0"),
    "device-over-committed": (
        {"pods": pods(tenant("a"), tenant("b"))},
        {"pods": pods(tenant("a"), tenant("b", 8001))},
        "16,001/16,000 MiB, 0/100 cores and 2/10 slots taken, by default/a, default/b",
    ),
    "node-over-committed": ({"pods": pods(tenant("a", cpu=64))}, {"pods": pods(tenant("a", cpu=65))}, "n1: cpu"),
    "lock-stale": (one_node(notes={LOCK: f"{ago(299)},a,b"}), one_node(notes={LOCK: f"{ago(301)},a,b"}), LOCK),
    "gang-half-bound": ({"gangs": gang("PREPARED", 10)}, {"gangs": gang("PREPARED", 301)}, "train: 1 of 2 placed"),
    "gang-broken": ({"gangs": gang("RESCHEDULING", 999, placed=0)}, {"gangs": gang("RESCHEDULING", 999)}, "train"),
    "gang-unreadable": ({}, {"gangs": gang("CREATED", 0, version=9)}, "default/train"),
    "quota-unreadable": ({"quotas": clinic.quota("4000")}, {"quotas": clinic.quota("lots")}, "default/team"),
}


def findings(**changes):
    report = examine(replace(SOUND, **changes))
    assert not [check.note for check in report.checks if "broke" in check.note]
    return [finding for check in report.checks for finding in check.findings]


def outcomes(**changes):
    return {check.name: check for check in examine(replace(SOUND, **changes)).checks}


def test_a_sound_installation_passes_every_check():
    assert {check.status for check in examine(SOUND).checks} == {Status.PASSED}


@pytest.mark.parametrize("code", CASES)
def test_a_finding_is_made_alone_and_only_where_it_is_due(code):
    sound, broken, named = CASES[code]
    assert findings(**sound) == []
    (finding,) = findings(**broken)
    assert finding.code == code
    assert named in finding.examples[0]


@pytest.mark.parametrize("code", ["inventory-unreadable", "grant-unlisted", "grants-contradict", "quota-unreadable"])
def test_the_scheduler_has_a_fault_exactly_where_the_doctor_finds_one(code):
    def faults(changes):
        facts, cluster = replace(SOUND, **changes), Cluster(Ledger(), ["moorage"])
        feeds = (facts.nodes, cluster.apply_node), (facts.pods, cluster.apply_pod), (facts.quotas, cluster.apply_quota)
        for listing, apply in feeds:
            for item in listing.items:
                apply(item)
        return len(cluster.faults)

    sound, broken, _ = CASES[code]
    assert (faults(sound), faults(broken)) == (0, 1)


def test_every_finding_has_a_case_and_is_in_the_manual(pytestconfig):
    modules = (agents, crds, leaders, ledger, rights, runtime, webhook)
    codes = [each.code for module in modules for each in vars(module).values() if isinstance(each, Ailment)]
    assert sorted(codes) == sorted(CASES)
    manual = (pytestconfig.rootpath / "docs" / "doctor.md").read_text()
    assert [code for code in codes if f"`{code}`" not in manual] == []


@pytest.mark.parametrize("fact", [field.name for field in fields(SOUND) if field.name not in ("now", "instances")])
def test_what_needs_a_withheld_fact_is_not_checked_and_the_rest_is(fact):
    checks = outcomes(**{fact: Unknown("forbidden")}).values()
    assert {(check.status, check.note) for check in checks} == {(Status.PASSED, ""), (Status.NOT_CHECKED, "forbidden")}


def test_a_failure_stands_when_the_rest_of_its_check_cannot_be_made():
    outcome = outcomes(nodes=nodes(node(device={"closed": "has no agent running"})), pods=Unknown("no"))["agents"]
    assert (outcome.status, outcome.note) == (Status.FAILED, "no")


def test_a_check_that_breaks_fails_alone():
    checks = outcomes(gangs=Listing([None]))
    assert [name for name, check in checks.items() if check.status is not Status.PASSED] == ["gangs"]
    assert checks["gangs"].status is Status.FAILED


def test_an_assembler_that_is_run_by_hand_is_missed_only_if_there_are_instances():
    by_hand = {"components": [], "leaderships": [leadership("scheduler"), leadership("assembler", None)]}
    assert outcomes(**by_hand)["assembler"].status is Status.NOT_USED
    assert outcomes(**by_hand, instances=Listing(clinic.heads("llama")))["assembler"].status is Status.FAILED


def test_a_missing_lease_is_no_failure_while_the_flags_that_may_name_another_are_withheld():
    checks = outcomes(components=Unknown("forbidden"), **led_by(leadership("scheduler", None)))
    assert checks["scheduler"].status is Status.NOT_CHECKED


def test_a_dry_run_that_something_else_refuses_says_nothing_of_the_webhook():
    checks = outcomes(trial=clinic.refused("exceeded quota"))
    assert checks["webhook-answer"].status is checks["wiring"].status is Status.NOT_CHECKED


def test_a_device_that_one_pod_has_alone_is_over_committed_by_any_other():
    assert [each.code for each in findings(pods=pods(tenant("a", 1, 100), tenant("b", 1)))] == ["device-over-committed"]


@pytest.mark.parametrize("gone", clinic.POLICIES)
def test_a_policy_that_went_with_its_binding_is_missed(gone):
    (finding,) = findings(**with_policies(*(name for name in clinic.POLICIES if name != gone)))
    assert (finding.code, finding.examples) == ("policy-missing", (gone.replace("moorage", "RELEASE"),))


def test_a_binding_that_has_lost_its_policy_names_it():
    (finding,) = findings(policy_bindings=[*SOUND.policy_bindings, clinic.binding("moorage-other")])
    assert (finding.code, finding.examples) == ("policy-missing", ("moorage-other",))


def test_objects_that_cannot_be_decoded_are_findings():
    found = findings(nodes=replace(SOUND.nodes, unreadable=["n2"]), pods=replace(SOUND.pods, unreadable=["a/b"]))
    assert {each.code: each.examples for each in found} == {
        "inventory-unreadable": ("n2",),
        "grant-unreadable": ("a/b",),
    }


def test_five_thousand_nodes_with_one_ailment_make_one_finding():
    fleet = nodes(*(node(f"n{index}", offered=0) for index in range(5000)))
    (finding,) = findings(nodes=fleet, components=[], pods=pods())
    assert (finding.count, finding.examples) == (5000, ("n0", "n1", "n2", "n3", "n4"))


def test_what_the_agent_publishes_for_any_machine_is_sound():
    specs = [
        NodeSpec(name=machine, cpu_milli=1, memory_mib=1, survey=survey_of(Description(machine=machine), machine))
        for machine in MACHINES
    ]
    found = findings(nodes=nodes(*map(node_manifest, specs)), components=[], pods=pods())
    assert [finding.code for finding in found] == ["shares-only-booked"]
