# Room for a learner and two samplers in one zone, reserved before any pod exists. One pod then joins bundle 0.
# Needs the Gang resource: moorage crds | kubectl apply -f -
apiVersion: moorage.dev/v1alpha1
kind: Gang
metadata:
  name: rollout
spec:
  bundles:
    - resources: {CPU: 8, GPU: 2, memory: 32Gi}
    - resources: {CPU: 2, GPU: 0.5}
    - resources: {CPU: 2, GPU: 0.5}
  topology:
    - {key: topology.kubernetes.io/zone, strategy: STRICT_PACK}
    - {key: kubernetes.io/hostname, strategy: PACK}
---
apiVersion: v1
kind: Pod
metadata:
  name: learner
  labels:
    moorage.dev/gang: rollout
    moorage.dev/bundle: "0"
spec:
  schedulerName: moorage
  containers:
    - name: learner
      image: busybox
      command: [sleep, infinity]
      resources:
        limits:
          cpu: 8
          memory: 32Gi
          nvidia.com/gpu: 2
