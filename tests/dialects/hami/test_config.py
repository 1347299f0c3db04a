import json
from pathlib import Path

import pytest

from moorage.dialects.bundles import read_bundle
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.hami.config import read_device_config
from moorage.model.errors import InvalidInput
from tests.dialects.foreign import REGISTER, cards, served
from tests.support.tables import cases

SAMPLE = Path(__file__).with_name("device-config.yaml").read_text()
CHIP = "commonWord: Ascend910X, memoryAllocatable: 100, aiCore: 4"


def test_what_is_left_out_keeps_its_default():
    catalog = read_device_config("nvidia:\n  resourceCountName:\n  resourceCoreName: ''\n  later: [1]\nhygon:\n")
    assert (catalog, hash(catalog)) == (DEFAULT_CATALOG, hash(DEFAULT_CATALOG))


def test_sections_change_their_rows_and_lists_replace_the_defaults():
    catalog = read_device_config(SAMPLE)
    gpu = catalog.nvidia
    assert (gpu.count, gpu.cores, gpu.memory_factor) == ("example.com/gpu", "nvidia.com/gpucores", 1)
    assert (gpu.default_count, gpu.overwrite_env, gpu.core_policy, gpu.runtime_class) == (2, True, "force", "nvidia")
    assert catalog.meters["hygon.com/dcumem"] == (("DCU", "memory"), 4)
    assert catalog.families["Ascend910B4"] == DEFAULT_CATALOG.families["Ascend910B4"]
    assert not catalog.families.keys() & {"Ascend910B3", "MR-V50"}
    assert "huawei.com/Ascend310P" in catalog.kinds_by_resource


def test_nodes_and_bundles_go_by_the_configured_names():
    catalog = read_device_config(SAMPLE)
    assert len(served({REGISTER: cards("A")}, {"example.com/gpu": 10}, catalog=catalog).devices) == 1
    assert dict(read_bundle({"GPU": 0.5}, {}, catalog=catalog).request.resources) == {"example.com/gpu": 1, "pods": 1}


@cases(
    "text",
    {
        "in its ConfigMap": json.dumps({"kind": "ConfigMap", "data": {"device-config.yaml": SAMPLE}}),
        "saved on Windows": "\ufeff" + SAMPLE.replace("\n", "\r\n"),
        "with quoted values": SAMPLE.replace("true", '"true"').replace("8192", '"8192"'),
        "with the older bare list of chips": SAMPLE.replace("  hamiVnpuCore: false\n  configs:\n", ""),
    },
)
def test_other_spellings(text):
    assert read_device_config(text) == read_device_config(SAMPLE)


@cases(
    ("text", "saying"),
    {
        "empty": ("", "one YAML mapping"),
        "not YAML": ("nvidia: [", "not YAML"),
        "nested without end": ("nvidia: " + "[" * 2000, "not YAML"),
        "some other file": ("replicas: 2", "none of the sections"),
        "some other ConfigMap": ("{kind: ConfigMap, data: {a: b}}", "data.device-config.yaml"),
        "a wrong type": ("nvidia: {defaultMemory: lots}", "nvidia.defaultMemory"),
        "out of range": ("nvidia: {defaultCores: 101}", "nvidia.defaultCores"),
        "an unknown policy": ("nvidia: {gpuCorePolicy: strict}", "nvidia.gpuCorePolicy"),
        "no extended resource": ("amd: {resourceCountName: cpu}", "amd.resourceCountName"),
        "a key twice": ("nvidia: {}\nnvidia: {}", "nvidia on line 2 is given twice"),
        "a resource twice": ("amd: {resourceCountName: nvidia.com/gpu}", "amd uses the resource nvidia.com/gpu"),
        "a chip twice": (f"vnpus: [{{{CHIP}}}, {{{CHIP}}}]", "vnpus[1] uses the commonWord Ascend910X"),
        "a chip of no size": ("vnpus: {configs: [{commonWord: X}]}", "memoryAllocatable"),
        "a template larger than its chip": (
            f"vnpus: [{{{CHIP}, templates: [{{name: t, memory: 9, aiCore: 5}}]}}]",
            "vnpus[0].templates[0].aiCore is 5",
        ),
    },
)
def test_mistakes_name_their_key(text, saying):
    with pytest.raises(InvalidInput) as refusal:
        read_device_config(text)
    assert saying in str(refusal.value)
