"""HAMi's annotations that belong to no one vendor. The others are in the catalog."""

# On nodes.
LOCK = "hami.io/mutex.lock"
SOFT_NODE = "hami-vnpu-core"

# On pods, from their authors.
NODE_POLICY = "hami.io/node-scheduler-policy"
DEVICE_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"
VNPU_MODE = "huawei.com/vnpu-mode"

# On pods, from the scheduler.
NODE = "hami.io/vgpu-node"
FILTER_TIME = "hami.io/vgpu-time"
BIND_TIME = "hami.io/bind-time"
BIND_PHASE = "hami.io/bind-phase"
MIG_ALLOCATIONS = "hami.io/vgpu-mig-allocations"
PREDICATE_TIME = "predicate-time"
OUTPUTS = (NODE, FILTER_TIME, BIND_TIME, BIND_PHASE, MIG_ALLOCATIONS, PREDICATE_TIME)

# Modes.
SOFT = "hami-core"
MIG = "mig"
MPS = "mps"
TEMPLATE = "template"


def runtime_list(family: str) -> str:
    """Where an Ascend plugin finds the template of each of a pod's chips."""
    return f"huawei.com/{family}"
