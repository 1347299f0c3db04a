"""Nodes and containers in volcano-xpu's terms."""

from moorage.dialects.catalog import DEFAULT_CATALOG
from tests.dialects.foreign import served
from tests.support.manifests import container

NUMBER, REGISTER, RECORD = (f"huawei.com/{key}" for key in ("vnpu-number", "node-vnpu-register", "vnpu-ids-new"))
MODE, POLICY = "huawei.com/vnpu-mode", "huawei.com/vnpu-soft-scheduler-policy"
SOFT_CARD = "0,die-a,20,32768,NPU-ASCEND-910B4,true,0,soft,20:"
HARD_CARD = SOFT_CARD.replace("soft", "hard")
TEMPLATES = """
vnpus:
  - chipName: 910B4
    aiCore: 20
    aiCPU: 7
    templates: [{name: t10b, aiCore: 10, aiCPU: 3}, {name: t5, aiCore: 5, aiCPU: 1}, {name: t10a, aiCore: 10, aiCPU: 2}]
"""


def vnpu(number=1, cores=None, memory=None, name="main", limits=None, **fields):
    sizes = {NUMBER: number, "huawei.com/vnpu-cores": cores, "huawei.com/vnpu-memory.1Gi": memory}
    return container(name, limits=sizes | (limits or {}), **fields)


def node_with(register, catalog=DEFAULT_CATALOG):
    return served({REGISTER: register}, {NUMBER: 20}, catalog=catalog)
