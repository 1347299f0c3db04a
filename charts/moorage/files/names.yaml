# Written by `python -m tests.chart.generated`.
otherResources:
- nvidia.com/priority
resources:
- amd.com/gpu
- amd.com/gpucores
- amd.com/gpumem
- birentech.com/gpu
- huawei.com/Ascend310
- huawei.com/Ascend310P
- huawei.com/Ascend310P-1c
- huawei.com/Ascend310P-2c
- huawei.com/Ascend310P-2c.1cpu
- huawei.com/Ascend310P-4c
- huawei.com/Ascend310P-4c.3cpu
- huawei.com/Ascend310P-4c.3cpu.ndvpp
- huawei.com/Ascend310P-4c.4cpu.dvpp
- huawei.com/Ascend310P-IPro
- huawei.com/Ascend310P-V
- huawei.com/Ascend310P-VPro
- huawei.com/Ascend310P-core
- huawei.com/Ascend310P-memory
- huawei.com/Ascend910
- huawei.com/Ascend910-10c.3cpu.16g
- huawei.com/Ascend910-10c.3cpu.16g.ndvpp
- huawei.com/Ascend910-10c.3cpu.32g
- huawei.com/Ascend910-10c.4cpu.16g.dvpp
- huawei.com/Ascend910-12c.3cpu.32g
- huawei.com/Ascend910-16c
- huawei.com/Ascend910-2c
- huawei.com/Ascend910-3c.1cpu.8g
- huawei.com/Ascend910-4c
- huawei.com/Ascend910-5c.1cpu.16g
- huawei.com/Ascend910-5c.1cpu.8g
- huawei.com/Ascend910-6c.1cpu.16g
- huawei.com/Ascend910-8c
- huawei.com/Ascend910A
- huawei.com/Ascend910A-core
- huawei.com/Ascend910A-memory
- huawei.com/Ascend910B2
- huawei.com/Ascend910B2-core
- huawei.com/Ascend910B2-memory
- huawei.com/Ascend910B3
- huawei.com/Ascend910B3-core
- huawei.com/Ascend910B3-memory
- huawei.com/Ascend910B4
- huawei.com/Ascend910B4-1
- huawei.com/Ascend910B4-1-core
- huawei.com/Ascend910B4-1-memory
- huawei.com/Ascend910B4-core
- huawei.com/Ascend910B4-memory
- huawei.com/Ascend910C
- huawei.com/Ascend910C-core
- huawei.com/Ascend910C-memory
- huawei.com/npu
- hygon.com/dcucores
- hygon.com/dcumem
- hygon.com/dcunum
- iluvatar.ai/BI-V100-vgpu
- iluvatar.ai/BI-V100.vCore
- iluvatar.ai/BI-V100.vMem
- iluvatar.ai/BI-V150-vgpu
- iluvatar.ai/BI-V150.vCore
- iluvatar.ai/BI-V150.vMem
- iluvatar.ai/MR-V100-vgpu
- iluvatar.ai/MR-V100.vCore
- iluvatar.ai/MR-V100.vMem
- iluvatar.ai/MR-V50-vgpu
- iluvatar.ai/MR-V50.vCore
- iluvatar.ai/MR-V50.vMem
- nvidia.com/gpu
- nvidia.com/gpucores
- nvidia.com/gpumem
- nvidia.com/gpumem-percentage
- vastaitech.com/va
webhookCondition: '(has(object.metadata.annotations) && "moorage.dev/launch" in object.metadata.annotations) ||
  ((has(object.spec.initContainers) && object.spec.initContainers != null ? object.spec.initContainers : []) + (has(object.spec.containers)
  && object.spec.containers != null ? object.spec.containers : [])).exists(c, has(c.resources) && [(has(c.resources.limits)
  && c.resources.limits != null ? c.resources.limits : {}), (has(c.resources.requests) && c.resources.requests !=
  null ? c.resources.requests : {})].exists(amounts, amounts.exists(name, (name in RESOURCES && amounts[name] !=
  "0") || name in ["huawei.com/vnpu-cores", "huawei.com/vnpu-memory.1Gi", "huawei.com/vnpu-number"] || name.startsWith("huawei.com/vnpu-type."))))'
xpuResources:
- huawei.com/vnpu-cores
- huawei.com/vnpu-memory.1Gi
- huawei.com/vnpu-number
