# One SGLang server over two nodes. Needs Moorage's webhook. The second pod answers health checks but cannot serve, so
# the Service selects on moorage.dev/serving. SGLang's router can too:
#
#   --service-discovery --service-discovery-port 30000 --selector moorage.dev/instance=sglang moorage.dev/serving=true
apiVersion: moorage.dev/v1alpha1
kind: Instance
metadata:
  name: sglang
spec:
  model: Qwen/Qwen3-235B-A22B
  engine: sglang
  pods: 2
  parallel: {tensor: 16}
  port: 30000
  readyFollowers: true  # A StatefulSet's rollout waits for every pod.
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sglang
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {moorage.dev/instance: sglang}
  template:
    metadata:
      labels:
        moorage.dev/instance: sglang
      annotations:
        moorage.dev/launch: sglang
        moorage.dev/topology: topology.kubernetes.io/rack=STRICT_PACK
    spec:
      schedulerName: moorage
      containers:
        - name: sglang
          image: lmsysorg/sglang
          command: [python3, -m, sglang.launch_server, --model-path, Qwen/Qwen3-235B-A22B]
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory}}]
---
apiVersion: v1
kind: Service
metadata:
  name: sglang
spec:
  selector: {moorage.dev/instance: sglang, moorage.dev/serving: "true"}
  ports: [{port: 30000}]
