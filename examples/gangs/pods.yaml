# Two pods that start together or not at all: in one rack, each on a node of its own. Delete one and apply this again,
# and it returns to the same rack. Needs the Gang resource: moorage crds | kubectl apply -f -
apiVersion: v1
kind: Pod
metadata:
  name: pair-0
  labels:
    moorage.dev/gang: pair
  annotations:
    moorage.dev/gang-size: "2"
    moorage.dev/topology: topology.kubernetes.io/rack=STRICT_PACK,kubernetes.io/hostname=STRICT_SPREAD
spec:
  schedulerName: moorage
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits:
          cpu: 4
          nvidia.com/gpu: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: pair-1
  labels:
    moorage.dev/gang: pair
  annotations:
    moorage.dev/gang-size: "2"
    moorage.dev/topology: topology.kubernetes.io/rack=STRICT_PACK,kubernetes.io/hostname=STRICT_SPREAD
spec:
  schedulerName: moorage
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits:
          cpu: 4
          nvidia.com/gpu: 1
