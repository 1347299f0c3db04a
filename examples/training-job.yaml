# Three runs, two at a time, each on four whole H100s. The third takes GPUs once an earlier run has finished.
apiVersion: batch/v1
kind: Job
metadata:
  name: fine-tune
spec:
  completions: 3
  parallelism: 2
  template:
    metadata:
      annotations:
        moorage.dev/run-seconds: "20"  # How long the pod lasts in a sandbox. Real nodes ignore it.
    spec:
      schedulerName: moorage
      restartPolicy: Never
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      containers:
        - name: trainer
          image: busybox
          command: [sleep, "20"]
          resources:
            limits:
              cpu: 32
              memory: 256Gi
              nvidia.com/gpu: 4
