# vLLM with two prefill instances and one decode instance, each over two nodes. Needs LeaderWorkerSet, Moorage's webhook,
# and a router of your own behind the Service qwen-picker, which pairs prefill with decode by the label llm-d.ai/role.
apiVersion: moorage.dev/v1alpha1
kind: Instance
metadata:
  name: vllm-prefill
spec:
  model: Qwen/Qwen3-235B-A22B
  role: prefill
  engine: vllm
  pods: 2
  parallel: {tensor: 16}
  servingLabels: {pool: qwen}
  readyFollowers: true  # A group counts as ready only when all of its pods are.
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: vllm-prefill
spec:
  replicas: 2  # Each group is an instance of its own.
  startupPolicy: LeaderCreated
  leaderWorkerTemplate:
    size: 2
    restartPolicy: None
    workerTemplate:  # The leader's too: the launcher gives each pod its own flags.
      metadata:
        labels:
          moorage.dev/instance: vllm-prefill
        annotations:
          moorage.dev/launch: vllm
          moorage.dev/topology: topology.kubernetes.io/rack=STRICT_PACK
      spec:
        schedulerName: moorage
        containers:
          - name: vllm
            image: vllm/vllm-openai
            command: [vllm, serve, Qwen/Qwen3-235B-A22B]
            resources:
              limits: {nvidia.com/gpu: 8}
            volumeMounts: [{name: shm, mountPath: /dev/shm}]
        volumes: [{name: shm, emptyDir: {medium: Memory}}]
---
apiVersion: moorage.dev/v1alpha1
kind: Instance
metadata:
  name: vllm-decode
spec:
  model: Qwen/Qwen3-235B-A22B
  role: decode
  engine: vllm
  pods: 2
  parallel: {tensor: 16}
  servingLabels: {pool: qwen}
  readyFollowers: true  # A group counts as ready only when all of its pods are.
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: vllm-decode
spec:
  replicas: 1  # Each group is an instance of its own.
  startupPolicy: LeaderCreated
  leaderWorkerTemplate:
    size: 2
    restartPolicy: None
    workerTemplate:  # The leader's too: the launcher gives each pod its own flags.
      metadata:
        labels:
          moorage.dev/instance: vllm-decode
        annotations:
          moorage.dev/launch: vllm
          moorage.dev/topology: topology.kubernetes.io/rack=STRICT_PACK
      spec:
        schedulerName: moorage
        containers:
          - name: vllm
            image: vllm/vllm-openai
            command: [vllm, serve, Qwen/Qwen3-235B-A22B]
            resources:
              limits: {nvidia.com/gpu: 8}
            volumeMounts: [{name: shm, mountPath: /dev/shm}]
        volumes: [{name: shm, emptyDir: {medium: Memory}}]
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: qwen
spec:
  selector:
    matchLabels: {pool: qwen}  # Only the leaders of whole, healthy instances have it.
  targetPorts: [{number: 8000}]
  endpointPickerRef:
    name: qwen-picker
    port: {number: 9002}
