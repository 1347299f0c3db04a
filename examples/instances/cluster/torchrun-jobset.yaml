# The job of torchrun-job.yaml as a JobSet. Moorage restarts it in place, and the JobSet recreates every pod only once
# the Instance has used up its own budget. Needs JobSet, Moorage's webhook, and a claim named checkpoints.
apiVersion: moorage.dev/v1alpha1
kind: Instance
metadata:
  name: torch-set
spec:
  model: my-model
  role: training
  engine: torchrun
  pods: 4
  parallel: {data: 32}
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: torch-set
spec:
  failurePolicy:
    maxRestarts: 2
    restartStrategy: BlockingRecreate
  replicatedJobs:
    - name: workers
      replicas: 1
      template:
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
                moorage.dev/instance: torch-set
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
