# Six replicas that each take 8 GiB and a quarter of a GPU's cores, so that several share one card.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embedder
spec:
  replicas: 6
  selector:
    matchLabels: {app: embedder}
  template:
    metadata:
      labels: {app: embedder}
    spec:
      schedulerName: moorage
      containers:
        - name: server
          image: busybox
          command: [sleep, infinity]
          resources:
            limits:
              cpu: 2
              memory: 8Gi
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 8192  # MiB, as a plain number.
              nvidia.com/gpucores: 25  # Percent.
