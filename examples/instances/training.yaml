# Four pods train as one job, for five minutes. The trainer is a stand-in, which a sandbox runs as local processes.
#
#   moorage sandbox logs -f "$(kubectl get pods -l job-name=train -o jsonpath='{.items[0].metadata.name}')"
#
# Break one of its GPUs with `moorage sandbox fault`: one pod is replaced, and the others resume where they are.
apiVersion: moorage.dev/v1alpha1
kind: Instance
metadata:
  name: train
spec:
  model: one-weight
  role: training
  pods: 4
  parallel: {data: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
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
        moorage.dev/instance: train
      annotations:
        moorage.dev/launch: trainer
        moorage.dev/topology: topology.kubernetes.io/rack=STRICT_PACK
        moorage.dev/run-locally: "true"  # Real nodes ignore it.
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers:
        - name: trainer
          image: python:3.12-slim
          env:
            - {name: STEPS, value: "300"}
          resources:
            limits: {cpu: 1, memory: 1Gi, nvidia.com/gpu: 1}
          command:
            - python3
            - -uc
            - |
              import json, os, pathlib, socket, time

              rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
              master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
              server = socket.create_server(master) if rank == 0 else None
              links = [server.accept()[0].makefile("rw") for _ in range(size - 1)] if server else []
              while rank and not links:
                  try:
                      links = [socket.create_connection(master).makefile("rw")]
                  except ConnectionRefusedError:
                      time.sleep(0.1)

              def all_reduce(value, combine):
                  if rank == 0:
                      value = combine([value, *(json.loads(link.readline()) for link in links)])
                  for link in links:
                      print(json.dumps(value), file=link, flush=True)
                  return json.loads(links[0].readline()) if rank else value

              # A new pod has no checkpoint, and takes a survivor's.
              checkpoint, draft = pathlib.Path("checkpoint"), pathlib.Path("draft")
              done, weight = all_reduce(json.loads(checkpoint.read_text()) if checkpoint.exists() else [0, 0], max)
              print(f"rank {rank} of {size} starts after step {done}")
              for step in range(done + 1, int(os.environ["STEPS"]) + 1):
                  weight -= 0.05 * all_reduce(weight - rank, sum) / size
                  draft.write_text(json.dumps([step, weight]))
                  draft.replace(checkpoint)
                  print(f"step {step}: weight {weight:.6f}")
                  time.sleep(1)
