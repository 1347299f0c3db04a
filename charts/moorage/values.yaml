# Build it from the repository's Dockerfile, and push it where your nodes can pull.
image:
  repository: ""
  tag: "" # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

# native: Moorage places pods itself, with gangs, queues and preemption.
# extender: a kube-scheduler in Moorage's pods applies Kubernetes' rules, and Moorage picks the devices.
# both: as extender, and pods that name one of scheduler.names are placed natively.
mode: native

fullnameOverride: ""
leaseNamespace: kube-system # Holds the Leases and the brake's ConfigMap.
listenHost: 0.0.0.0 # "[::]" where pods have only IPv6.
logLevel: info

crds:
  install: true # They stay when the release is uninstalled.

# The text of HAMi's device-config.yaml, and of volcano-xpu's virtual-template-config.yaml.
deviceConfig: ""
xpuTemplates: ""
# More resources whose pods the webhook and the extender must see. Those that deviceConfig names are found there.
extraResources: []

scheduler:
  names: [moorage] # The values of schedulerName that it places natively.
  extraArgs: [] # Such as --policy=binpack or --auto-defrag.
  replicas: 2
  tlsSecret: "" # One of your own, with tls.crt, tls.key and ca.crt. Default: the chart makes one.
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 500m, memory: 1Gi} # For each replica, at up to 10,000 nodes and 50,000 pods.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

extender:
  image: "" # kube-scheduler, of your control plane's version.
  schedulerName: moorage-extender # hami-scheduler, to take over HAMi's pods.
  resources:
    requests: {cpu: 100m, memory: 256Mi}

webhook:
  enabled: true
  annotations: {} # For the MutatingWebhookConfiguration, such as cert-manager.io/inject-ca-from.
  caBundle: "" # PEM. Default: ca.crt of the scheduler's Secret.
  clientCA: "" # PEM. Only callers with a certificate that it signed are answered.

assembler:
  enabled: true
  settings: {} # See docs/assembler.md.
  extraArgs: []
  replicas: 2
  tlsSecret: ""
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

agent:
  enabled: true # Turn it off to keep an existing device plugin, and name that in admission.devicePlugins.
  vendor: nvidia # Or ascend.
  settings: {} # See docs/agent.md.
  extraArgs: []
  runtimeClassName: "" # NVIDIA's runtime gives it NVML and nvidia-smi. Name its class unless it is the default.
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/moorage
  extraHostPaths: [] # Mounted read-only at the same path, for ascend.mounts and ascend.customNamesFile.
  tlsSecret: ""
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 50m, memory: 256Mi}
  nodeSelector: {} # Default: moorage.dev/agent=enabled.
  tolerations: [{operator: Exists}]
  affinity: {}
  podAnnotations: {}

admission:
  enabled: true # Without the policies, whoever can write a pod can forge a grant.
  # Service accounts, as {namespace, name}.
  devicePlugins: [] # They may update the keys by which a plugin reports progress.
  otherSchedulers: [] # They may write HAMi's and volcano-xpu's records, during a migration.
  extraKeys: [] # More pod annotations that only the scheduler, the agent and device plugins may write.
  extraNodeKeys: [] # Labels and annotations that your own admission webhooks change when a node is patched.

rbac:
  aggregate: true # Adds Instances and Gangs to the built-in view, edit and admin roles.

monitoring:
  labels: {} # By which your Prometheus selects these objects.
  readers: [] # Service accounts, as {namespace, name}, that may read /metrics.
  serviceMonitor: false
  prometheusRule: false
  grafanaDashboard: false
