# An Indexed Job is a gang as it stands: its four pods start together, ranked by their indexes. The annotation keeps
# them in one rack. Needs the Gang resource: moorage crds | kubectl apply -f -
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        moorage.dev/topology: topology.kubernetes.io/rack=STRICT_PACK
        moorage.dev/run-seconds: "300"  # How long the pod lasts in a sandbox. Real nodes ignore it.
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers:
        - name: trainer
          image: busybox
          command: [sleep, "300"]
          resources:
            limits:
              cpu: 8
              memory: 32Gi
              nvidia.com/gpu: 2
