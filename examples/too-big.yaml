# Asks for 96 GiB on one GPU, which no card in the sandbox has. `moorage why too-big` names the nearest miss.
apiVersion: v1
kind: Pod
metadata:
  name: too-big
spec:
  schedulerName: moorage
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 98304
