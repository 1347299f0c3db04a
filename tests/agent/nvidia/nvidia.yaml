---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
  - name: "0"
    containerEdits:
      deviceNodes:
        - path: /dev/nvidia0
  - name: all
    containerEdits:
      deviceNodes:
        - path: /dev/nvidia0
        - path: /dev/nvidia1
containerEdits:
  env:
    - NVIDIA_VISIBLE_DEVICES=void
    - NVIDIA_CTK_LIBCUDA_DIR=/usr/lib64
  deviceNodes:
    - path: /dev/nvidiactl
    - path: /dev/nvidia-uvm
      hostPath: /run/nvidia/driver/dev/nvidia-uvm
  hooks:
    - hookName: createContainer
      path: /usr/bin/nvidia-cdi-hook
      args: [nvidia-cdi-hook, create-symlinks, --link, "libcuda.so.1::/usr/lib64/libcuda.so"]
  mounts:
    - hostPath: /run/nvidia/driver/usr/lib64/libcuda.so.570.86.15
      containerPath: /usr/lib64/libcuda.so.570.86.15
      options: [ro, nosuid, nodev, bind]
    - hostPath: /usr/bin/nvidia-smi
      containerPath: /usr/bin/nvidia-smi
      options: [ro, nosuid, nodev, bind]
