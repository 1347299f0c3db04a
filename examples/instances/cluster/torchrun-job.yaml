# PyTorch on four nodes of eight GPUs. torchrun takes its ranks and its master from variables that the launcher sets.
# train.py must resume from its latest checkpoint. Needs Moorage's webhook, and a claim named checkpoints.
apiVersion: moorage.dev/v1alpha1
kind: Instance
metadata:
  name: torch-job
spec:
  model: my-model
  role: training
  engine: torchrun
  pods: 4
  parallel: {data: 32}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: torch-job
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 3  # One less than the pods: see docs/owners.md.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        moorage.dev/instance: torch-job
      annotations:
        moorage.dev/launch: trainer
        moorage.dev/topology: topology.kubernetes.io/rack=STRICT_PACK
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/trainer:1  # Yours, with PyTorch and train.py.
          command: [torchrun, train.py, --checkpoints, /checkpoints]
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: checkpoints  # ReadWriteMany, so that a replacement on another node can read it.
          persistentVolumeClaim: {claimName: checkpoints}
        - name: shm
          emptyDir: {medium: Memory}
