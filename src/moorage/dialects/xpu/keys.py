"""volcano-xpu's names, apart from those in its row of the catalog."""

LOCK = "vnpu/mutex.lock"
TYPE_RESOURCE = "huawei.com/vnpu-type."  # The model follows.
MODEL_PREFIX = "NPU-ASCEND-"  # The chip's name follows.

# On pods, from their authors.
MODE = "huawei.com/vnpu-mode"
SOFT_POLICY = "huawei.com/vnpu-soft-scheduler-policy"
CPU_LEVEL = "huawei.com/vnpu-hard-aicpu-level"
USE_DIE = "huawei.com/vnpu-use-npu-dieID"
USE_TYPE = "huawei.com/vnpu-use-npu-type"
NODE_POLICY = "huawei.com/vnpu-pod-node-scheduler-policy"
DEVICE_POLICY = "huawei.com/vnpu-pod-device-scheduler-policy"

# On pods, from the scheduler.
NODE = "huawei.com/vnpu-node"
BIND_TIME = "huawei.com/bind-time"
BIND_PHASE = "huawei.com/bind-phase"
OUTPUTS = (NODE, BIND_TIME, BIND_PHASE)

SOFT = "soft"
HARD = "hard"
FULL = "full"  # The template that is the whole chip.
