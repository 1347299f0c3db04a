nvidia:
  resourceCountName: example.com/gpu
  resourceMemoryName: example.com/gpumem
  defaultGPUNum: 2
  memoryFactor: 0
  overwriteEnv: true
  gpuCorePolicy: force
  runtimeClassName: nvidia
  libCudaLogLevel:
  deviceSplitCount: 10
cambricon:
  resourceCountName: cambricon.com/vmlu
hygon:
  memoryFactor: 4
iluvatars:
  - chipName: MR-V100
    commonWord: MR-V100
vnpus:
  hamiVnpuCore: false
  configs:
    - chipName: 910B4
      commonWord: Ascend910B4
      resourceName: huawei.com/Ascend910B4
      resourceMemoryName: huawei.com/Ascend910B4-memory
      memoryAllocatable: 32768
      memoryCapacity: 32768
      aiCore: 20
      aiCPU: 7
      runtimeClassName: ""
      templates:
        - name: vir10_3c_16g
          memory: 16384
          aiCore: 10
          aiCPU: 3
        - name: vir05_1c_8g
          memory: 8192
          aiCore: 5
          aiCPU: 1
