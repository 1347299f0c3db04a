import math
import re
import subprocess
import sys

import pytest

import moorage
from moorage import NODE_ID_LABEL_KEY, get_placement_group, placement_group, remove_placement_group
from moorage.kube.errors import BadConfig
from moorage.sdk.arguments import object_name

ONE = [{"CPU": 1}]


@pytest.fixture(autouse=True)
def no_cluster(tmp_path, monkeypatch):
    """Any request would fail, and not with ValueError."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"bundles": []}, "bundles must be a list"),
        ({"bundles": {"CPU": 1}}, "bundles must be a list"),
        ({"bundles": ONE * 8193}, "the most is 8,192"),
        ({"bundles": [*ONE, "CPU"]}, "bundles[1] is 'CPU'"),
        ({"bundles": [*ONE, {}]}, "bundles[1] reserves nothing"),
        ({"bundles": [{"CPU": 0, "GPU": 0.0}]}, "bundles[0] reserves nothing"),
        ({"bundles": [{"CPU": "1"}]}, "bundles[0].CPU"),
        ({"bundles": [*ONE, {"CPU": True}]}, "bundles[1].CPU"),
        ({"bundles": [{"CPU": -1}]}, "bundles[0].CPU"),
        ({"bundles": [{"CPU": math.nan}]}, "bundles[0].CPU"),
        ({"bundles": [{"memory": 10**400}]}, "bundles[0].memory"),
        ({"bundles": [{"GPU": 1.5}]}, "bundles[0].GPU"),
        ({"bundles": [{1: 1}]}, "bundles[0] has the key 1"),
        ({"strategy": "pack"}, "strategy is 'pack'"),
        ({"strategy": ""}, "strategy is ''"),
        ({"strategy": "PACK", "topology_strategy": {}}, "exclude each other"),
        ({"topology_strategy": "PACK"}, "topology_strategy is 'PACK'"),
        ({"topology_strategy": {"": "PACK"}}, "topology_strategy has the key ''"),
        ({"topology_strategy": {"rack": ["PACK"]}}, "topology_strategy['rack']"),
        ({"topology_strategy": {NODE_ID_LABEL_KEY: "PACK", "kubernetes.io/hostname": "SPREAD"}}, "twice"),
        ({"topology_strategy": {f"level-{n}": "PACK" for n in range(17)}}, "topology_strategy has 17 levels"),
        ({"lifetime": "forever"}, "lifetime is 'forever'"),
        ({"name": 7}, "name is 7"),
        ({"bundle_label_selector": []}, "one for each bundle"),
        ({"bundle_label_selector": ["a"]}, "bundle_label_selector[0] is 'a'"),
        ({"bundle_label_selector": [{"zone": 1}]}, "bundle_label_selector[0].zone"),
        ({"bundle_label_selector": [{"zone": "in(a"}]}, "bundle_label_selector[0].zone"),
        ({"bundles": ONE * 2, "bundle_label_selector": [{"ray.io/accelerator-type": "GB200"}, {}]}, "GB200"),
        ({"repair_seconds": -1}, "repair_seconds is -1"),
        ({"repair_seconds": math.nan}, "repair_seconds is nan"),
        ({"tolerations": {"key": "a"}}, "tolerations must be a list"),
        ({"tolerations": [{"key": "a", "operator": "Gt"}]}, "tolerations[0].operator"),
        ({"tolerations": [{"kee": "a"}]}, "tolerations[0] has the key 'kee'"),
        ({"namespace": "a/b"}, "namespace is 'a/b'"),
    ],
)
def test_a_mistake_is_named_before_any_request(arguments, named):
    with pytest.raises(ValueError, match=re.escape(named)):
        placement_group(**{"bundles": ONE} | arguments)


def test_lookups_and_removals_are_checked_too():
    with pytest.raises(ValueError, match="empty"):
        get_placement_group("")
    with pytest.raises(ValueError, match="Use a handle"):
        remove_placement_group("train")


def test_a_missing_kubeconfig_is_named():
    with pytest.raises(BadConfig, match="absent"):
        placement_group(ONE)


def test_any_name_maps_to_a_label_value_of_its_own():
    names = ["train", "Train", "train_", "a" * 64, "a" * 65, "训练", "-", "a/b", "a-" * 40]
    mapped = [object_name(name) for name in names]
    assert mapped[0] == "train"
    assert mapped == [object_name(name) for name in names]
    assert len(set(mapped)) == len(names)
    assert all(re.fullmatch("[a-z0-9][-a-z0-9]{0,61}[a-z0-9]", name) for name in mapped)


def test_the_package_imports_the_calls_only_when_they_are_used():
    script = """
import sys, moorage
assert "aiohttp" not in sys.modules and "msgspec" not in sys.modules
from moorage import *
assert NODE_ID_LABEL_KEY == "ray.io/node-id" and "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "placement_group" in dir(moorage)
    assert not hasattr(moorage, "placement_groups")
