# Two teams share a department's H100s, and a third queue takes whatever is idle.
apiVersion: moorage.dev/v1alpha1
kind: Queue
metadata:
  name: research
spec:
  namespaces: [default, vision, speech]
  minimumRunSeconds: 300
  devices:
    - {model: NVIDIA H100 80GB HBM3, guarantee: 12, limit: 24}
---
apiVersion: moorage.dev/v1alpha1
kind: Queue
metadata:
  name: vision
spec:
  parent: research
  weight: 2
  namespaces: [default, vision]
  devices:
    - {model: NVIDIA H100 80GB HBM3, guarantee: 8}
---
apiVersion: moorage.dev/v1alpha1
kind: Queue
metadata:
  name: speech
spec:
  parent: research
  namespaces: [speech]
  default: true
  devices:
    - {model: NVIDIA H100 80GB HBM3, guarantee: 3.5, limit: 8}
    - {model: "*", limit: 250m}
---
apiVersion: moorage.dev/v1alpha1
kind: Queue
metadata:
  name: scavengers
spec:
  weight: 0
  namespaces: ["*"]
