"""The chart against the code that it has to agree with."""

import base64
import json
import re
from importlib.metadata import version

import msgspec
import pytest
import yaml
from cryptography import x509

from moorage.agent.ascend import AscendSettings
from moorage.agent.ascend.health_records import RESET_INFO
from moorage.agent.ascend.platform import AscendPlatform
from moorage.agent.nvidia import NvidiaSettings
from moorage.agent.nvidia.platform import NvidiaPlatform
from moorage.agent.platform import Host
from moorage.agent.settings import Settings, read_settings
from moorage.assembler.settings import read_timing
from moorage.dialects import health, native
from moorage.dialects.admission.configuration import configuration, service_target
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.crds import definitions
from moorage.dialects.hami.config import read_device_config
from moorage.drivers.simulated import MACHINES
from tests.chart import generated
from tests.support.helm import CHART, Helm, HelmFailed, one

# Making three certificates is most of what a rendering costs.
OWN_SECRETS = {name: {"tlsSecret": "own"} for name in ("scheduler", "assembler", "agent")} | {
    "webhook": {"caBundle": "-----BEGIN CERTIFICATE-----"}
}
EXTENDING = {"mode": "extender", "extender": {"image": "k"}}
# The agent's values, what it must then see, and what must not be made on the node, whose /usr may be read-only.
NODE_FILES = {
    "NVIDIA's, by default": ({}, {"/etc/cdi", "/usr/local/vgpu"}, set()),
    "NVIDIA's, moved": (
        {
            "settings": {
                "nvidia": {"hamiCore": "/opt/vgpu/libvgpu.so"},
                "nodes": [{"names": ["a"], "nvidia": {"cdiSpecDirs": ["/opt/cdi", "/var/run/cdi"]}}],
            },
            "extraHostPaths": ["/opt/vgpu"],
        },
        {"/etc/cdi", "/opt/cdi", "/opt/vgpu"},
        {"/usr/local/vgpu"},
    ),
    "a library among the image's own": (
        {"settings": {"nvidia": {"hamiCore": "/usr/lib/libvgpu.so"}}, "extraHostPaths": ["/usr/lib/libvgpu.so"]},
        {"/usr/lib/libvgpu.so"},
        {"/usr/lib"},
    ),
    "Ascend's, by default": ({"vendor": "ascend"}, {"/usr/local/Ascend/driver", "/usr/local/dcmi"}, {"/etc/cdi"}),
    "Ascend's, moved": (
        {
            "vendor": "ascend",
            "settings": {"ascend": {"driverDirectory": "/opt/driver", "softLibrary": "/opt/enpu/libvruntime.so"}},
        },
        {"/opt/driver", "/opt/enpu"},
        {"/usr/local/Ascend/driver"},
    ),
}
BAD_VALUES = {
    "a device config that is no YAML": ({"deviceConfig": "nvidia: ["}, "deviceConfig is not YAML"),
    "no image": ({"image": {}}, "set image.repository"),
    "an unknown key": ({"replicas": 2}, "replicas"),
    "a misspelt key": ({"scheduler": {"replica": 2}}, "replica"),
    "an unknown mode": ({"mode": "hybrid"}, "mode"),
    "no replica": ({"assembler": {"replicas": 0}}, "replicas"),
    "a misspelt setting of one node": ({"agent": {"settings": {"nodes": [{"names": ["a"], "slot": 2}]}}}, "slot"),
    "an account with no namespace": ({"admission": {"devicePlugins": [{"name": "plugin"}]}}, "namespace"),
    "an expression for a key": ({"admission": {"extraKeys": ["a'] || true"]}}, "extraKeys"),
    "a private key for a CA": ({"webhook": {"caBundle": "-----BEGIN CERTIFICATE----- PRIVATE KEY"}}, "caBundle"),
    "an extender with no image": ({"mode": "extender"}, "Set extender.image"),
    "one name for two schedulers": (
        {"mode": "both", "extender": {"image": "k", "schedulerName": "moorage"}},
        "two schedulers would take the same pods",
    ),
    "a Secret whose CA is unknown": ({"webhook": {}}, "Cannot read ca.crt from the Secret own"),
}


@pytest.fixture(scope="module")
def objects():
    return Helm().render({"agent": {"settings": {"slots": 4}}, "assembler": {"settings": {"heartbeatSeconds": 2}}})


def webhook_of(objects):
    (webhook,) = one(objects, "MutatingWebhookConfiguration", "moorage")["webhooks"]
    return webhook


def pod_of(objects, kind, name):
    return one(objects, kind, name)["spec"]["template"]["spec"]


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated.files().items() if path.read_text() != text]
    assert not stale, "run python -m tests.chart.generated"


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version("moorage")


def test_the_definitions_are_those_that_the_command_prints(objects):
    rendered = {each["metadata"]["name"]: each["spec"] for each in objects if each["kind"].startswith("Custom")}
    assert rendered == {each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(definitions())}


def test_the_webhook_is_the_one_that_the_command_prints(objects):
    ca = base64.b64decode(one(objects, "Secret", "moorage-scheduler-tls")["data"]["ca.crt"])
    printed = configuration(DEFAULT_CATALOG, service_target("moorage-system/moorage-webhook"), ca)
    assert [webhook_of(objects)] == printed["webhooks"]


@pytest.mark.parametrize("vnpus", ["[CHIP]", "{configs: [CHIP]}"])
def test_the_webhook_and_the_extender_see_every_resource_of_a_device_config(vnpus):
    config = f"""
nvidia: {{resourceCountName: "example.com/gpu", 'resourceMemoryName': example.com/gpu.memory}}
vnpus: {vnpus.replace("CHIP", "{commonWord: HouseChip, memoryAllocatable: 1024}")}
iluvatars: [{{commonWord: Z-9}}]
ascend:
  customNames:
    - type: Ascend910
      resource:
        example.com/npu  # Ours.
"""
    names = {name for vendor in read_device_config(config).vendors for name in (vendor.count, *vendor.share_resources)}
    assert {"example.com/gpu.memory", "example.com/npu", "huawei.com/HouseChip-core", "iluvatar.ai/Z-9.vMem"} <= names
    objects = Helm().render(OWN_SECRETS | EXTENDING | {"deviceConfig": config})
    (condition,) = webhook_of(objects)["matchConditions"]
    assert names - set(re.findall(r'"(\S+?)"', condition["expression"])) == {"nvidia.com/priority"}
    (extender,) = yaml.safe_load(one(objects, "ConfigMap", "moorage-scheduler")["data"]["kube-scheduler.yaml"])[
        "extenders"
    ]
    assert names <= {each["name"] for each in extender["managedResources"]}


def test_kube_scheduler_is_probed_only_where_the_oldest_supported_one_answers():
    _, container = pod_of(Helm().render(OWN_SECRETS | EXTENDING), "Deployment", "moorage-scheduler")["containers"]
    paths = {container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")}
    assert paths == {"/healthz"}


@pytest.mark.parametrize(("agent", "mounted", "absent"), NODE_FILES.values(), ids=list(NODE_FILES))
def test_the_agent_has_the_nodes_files_that_its_settings_name(agent, mounted, absent):
    spec = pod_of(Helm().render(OWN_SECRETS | {"agent": {"tlsSecret": "own", **agent}}), "DaemonSet", "moorage-agent")
    sources = {volume["name"]: volume["hostPath"]["path"] for volume in spec["volumes"] if "hostPath" in volume}
    mounts = {each["mountPath"]: each for each in spec["containers"][0]["volumeMounts"] if each["name"] in sources}
    assert sorted(mounts) == sorted(sources.values())  # Each once, and where the node has it.
    assert all(mounts[path]["readOnly"] for path in mounted)
    assert "readOnly" not in mounts["/var/run/cdi"]
    assert not absent & mounts.keys()
    variables = {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}
    for directory in filter(None, variables.get("LD_LIBRARY_PATH", "").split(":")):
        assert directory.partition("/lib64")[0] in mounted


@pytest.mark.parametrize(("component", "service"), [("scheduler", "webhook"), ("assembler", "assembler")])
def test_a_certificate_names_its_service_and_only_its_own_ca_vouches_for_it(objects, component, service):
    def read(component, key):
        data = one(objects, "Secret", f"moorage-{component}-tls")["data"]
        return x509.load_pem_x509_certificate(base64.b64decode(data[key]))

    leaf = read(component, "tls.crt")
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert names.get_values_for_type(x509.DNSName) == [f"moorage-{service}.moorage-system.svc"]
    leaf.verify_directly_issued_by(read(component, "ca.crt"))
    assert read("agent", "ca.crt").public_key() != read(component, "ca.crt").public_key()


def test_the_services_can_read_the_settings_that_they_are_given(objects):
    assert read_settings(one(objects, "ConfigMap", "moorage-agent")["data"]["agent.yaml"], "node", {}).slots == 4
    assert read_timing(one(objects, "ConfigMap", "moorage-assembler")["data"]["assembler.yaml"]).heartbeat_seconds == 2


def test_the_schema_has_every_setting_of_the_agent():
    schema = json.loads((CHART / "values.schema.json").read_text())
    allowed = schema["properties"]["agent"]["properties"]["settings"]["properties"]
    defaults = msgspec.to_builtins(Settings())
    assert allowed.keys() == defaults.keys() | {"nodes"}
    for section in ("health", "nvidia", "ascend"):
        assert schema["definitions"][section]["properties"].keys() == defaults[section].keys()


@pytest.mark.parametrize(
    ("vendor", "platform"),
    [("nvidia", NvidiaPlatform(NvidiaSettings(), Host())), ("ascend", AscendPlatform(AscendSettings(), Host()))],
)
def test_the_agents_policy_allows_exactly_the_keys_that_it_writes_on_a_node(vendor, platform):
    written = {native.INVENTORY, native.AGENT_NOTICE, health.REPORT}
    for survey in (machine("node", 0) for machine in MACHINES.values()):
        if survey.vendor == vendor:
            written |= platform.labels(survey).keys() | platform.annotations(survey).keys()
    if vendor == "ascend":
        written |= {RESET_INFO, "accelerator-type"}  # No simulated machine has the board that gets the second.
    objects = Helm().render(OWN_SECRETS | {"agent": {"tlsSecret": "own", "vendor": vendor}})
    variables = one(objects, "ValidatingAdmissionPolicy", "moorage-agent")["spec"]["variables"]
    (expression,) = (each["expression"] for each in variables if each["name"] == "foreign_keys")
    labels, annotations, _on_pods = map(json.loads, re.findall(r'\[".*?\]', expression))
    assert {*labels, *annotations} == written


def test_every_object_says_whose_it_is(objects):
    for each in objects:
        labels = each["metadata"]["labels"]
        assert labels["app.kubernetes.io/name"] == labels["app.kubernetes.io/instance"] == "moorage"
        assert labels["app.kubernetes.io/component"]


@pytest.mark.parametrize(("values", "cause"), BAD_VALUES.values(), ids=list(BAD_VALUES))
def test_bad_values_are_refused_with_their_cause(values, cause):
    with pytest.raises(HelmFailed, match=cause):
        Helm().render(OWN_SECRETS | values)
