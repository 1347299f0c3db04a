# It counts as a quarter of a device in the queues vision and research.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  labels:
    moorage.dev/queue: vision
spec:
  schedulerName: moorage
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem-percentage: 25
          nvidia.com/gpucores: 10
