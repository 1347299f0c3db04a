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
BAD_VALUES = {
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


def test_the_webhook_sees_the_resources_that_a_device_config_names():
    config = """
nvidia: {resourceCountName: "example.com/gpu", resourceMemoryName: 'example.com/gpu.memory'}
ascend:
  customNames:
    - type: Ascend910
      resource: example.com/npu  # Ours.
"""
    names = {vendor.count for vendor in read_device_config(config).vendors} | {"example.com/gpu.memory"}
    (condition,) = webhook_of(Helm().render(OWN_SECRETS | {"deviceConfig": config}))["matchConditions"]
    assert {"example.com/gpu", "example.com/npu"} <= names <= set(re.findall(r'"(\S+?)"', condition["expression"]))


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
