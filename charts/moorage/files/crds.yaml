# Written by `python -m tests.chart.generated`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: defrags.moorage.dev
spec:
  group: moorage.dev
  scope: Cluster
  names: {kind: Defrag, listKind: DefragList, plural: defrags, singular: defrag}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: For, type: string, jsonPath: .spec.newcomer.name}
        - {name: Automatic, type: boolean, jsonPath: .spec.automatic}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: A plan to move some pods so that waiting work fits. The scheduler checks it, and carries it out.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [newcomer, moves]
              x-kubernetes-map-type: atomic
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a plan cannot be changed. Delete the Defrag and create another.
              properties:
                version: {type: integer, enum: [1], default: 1}
                automatic: {type: boolean, description: The scheduler made it.}
                newcomer:
                  description: The work that waits. A placement group is a Gang too.
                  type: object
                  required: [kind, namespace, name]
                  properties:
                    kind: {type: string, enum: [Pod, Gang]}
                    namespace: {type: string, maxLength: 63}
                    name: {type: string, maxLength: 253}
                    uid: {type: string, maxLength: 64, description: Required for a pod.}
                moves:
                  type: array
                  minItems: 1
                  maxItems: 64
                  items:
                    type: object
                    required: [namespace, name, uid, from, to]
                    properties:
                      namespace: {type: string, maxLength: 63}
                      name: {type: string, maxLength: 253}
                      uid: {type: string, maxLength: 64}
                      from: {type: string, maxLength: 253, description: The node that the pod runs on.}
                      to: {type: string, maxLength: 253, description: The node for its replacement.}
                      devices:
                        description: The indexes of its devices there, container by container.
                        type: array
                        maxItems: 1024
                        items: {type: integer, minimum: 0}
            status:
              description: Written by the scheduler. It holds the room that a new leader keeps again.
              type: object
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
              properties:
                version: {type: integer}
                phase: {type: string, description: "Moving, Done or Failed."}
                message: {type: string, description: How it ended.}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gangs.moorage.dev
spec:
  group: moorage.dev
  scope: Namespaced
  names: {kind: Gang, listKind: GangList, plural: gangs, singular: gang}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Placed, type: integer, jsonPath: .status.placed}
        - {name: Size, type: integer, jsonPath: .status.size}
        - {name: Domain, type: string, jsonPath: .status.domain}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Declared-By, type: string, jsonPath: .spec.declaredBy, priority: 1}
        - {name: Lease, type: string, jsonPath: .spec.lease, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: Work that is placed all together or not at all. With bundles, it is a placement group.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              # Atomic, here and in the status, so that the server need not track an owner for every field.
              x-kubernetes-map-type: atomic
              x-kubernetes-validations:
                - rule: >-
                    (has(self.bundles) ? has(oldSelf.bundles) && self.bundles == oldSelf.bundles : !has(oldSelf.bundles)) &&
                    (has(self.topology) ? has(oldSelf.topology) && self.topology == oldSelf.topology : !has(oldSelf.topology))
                  message: bundles and topology cannot be changed. Delete the Gang and create it again.
              properties:
                bundles:
                  description: Room to reserve. Each bundle lies on one node.
                  type: array
                  minItems: 1
                  maxItems: 8192
                  items:
                    type: object
                    required: [resources]
                    properties:
                      resources:
                        description: Numbers or quantities of CPU, GPU, memory or any Kubernetes resource.
                        type: object
                        minProperties: 1
                        additionalProperties: {x-kubernetes-preserve-unknown-fields: true}
                      labelSelector:
                        description: For each node label, one of x, !x, in(x,y) and !in(x,y).
                        type: object
                        additionalProperties: {type: string}
                topology:
                  description: Node labels, widest first. The node's own level is kubernetes.io/hostname.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    required: [key]
                    properties:
                      key: {type: string, minLength: 1, maxLength: 317}
                      strategy:
                        description: PACK if left out.
                        type: string
                        enum: [PACK, SPREAD, STRICT_PACK, STRICT_SPREAD]
                      sliceSize:
                        description: Each run of this many bundles stays in one domain of this level.
                        type: integer
                        minimum: 1
                        maximum: 8192
                tolerations:
                  description: As in a pod. They apply to every bundle.
                  type: array
                  items:
                    type: object
                    properties:
                      key: {type: string}
                      operator: {type: string, enum: ["", Equal, Exists]}
                      value: {type: string}
                      effect: {type: string, enum: ["", NoSchedule, PreferNoSchedule, NoExecute]}
                repairSeconds:
                  description: How long a broken group waits for room in its domain before it may move. For ever if left out.
                  type: number
                  minimum: 0
                lease:
                  description: A Lease in this namespace. The group ends when it is no longer renewed.
                  type: string
                  maxLength: 253
                declaredBy:
                  description: Set by the scheduler on a gang of pods, which has no other field.
                  type: string
            status:
              description: Written by the scheduler. It holds the state, and the plan that a new leader carries on with.
              type: object
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
              properties:
                version: {type: integer}
                state: {type: string, description: "PENDING, PREPARED, CREATED or RESCHEDULING."}
                message: {type: string, description: Why it is not whole.}
                size: {type: integer}
                placed: {type: integer}
                domain: {type: string, description: "The domains that hold all of it, widest first."}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: instances.moorage.dev
spec:
  group: moorage.dev
  scope: Namespaced
  names: {kind: Instance, listKind: InstanceList, plural: instances, singular: instance}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Role, type: string, jsonPath: .spec.role}
        - {name: Pods, type: integer, jsonPath: .spec.pods}
        - {name: Restarts, type: integer, jsonPath: .status.restarts}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Model, type: string, jsonPath: .spec.model, priority: 1}
        - {name: Engine, type: string, jsonPath: .spec.engine, priority: 1}
        - {name: Generation, type: integer, jsonPath: .status.generation, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: Pods that start, serve and restart as one job. They carry the label moorage.dev/instance.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 63
              message: metadata.name is a label value on the instance's pods, so use at most 63 characters.
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 253}
            spec:
              type: object
              required: [model, pods]
              x-kubernetes-validations:
                - rule: >-
                    self.parallel.data * self.parallel.tensor * self.parallel.pipeline * self.parallel.context
                    % self.pods == 0
                  fieldPath: .pods
                  message: must divide the devices of spec.parallel, which are data x tensor x pipeline x context.
                - rule: self.pods % self.parallel.data == 0 || self.parallel.data % self.pods == 0
                  fieldPath: .pods
                  message: >-
                    must divide spec.parallel.data or be a multiple of it,
                    since a pod holds whole replicas or an equal part of one.
                - rule: >-
                    self.parallel.data * self.parallel.tensor * self.parallel.pipeline * self.parallel.context
                    <= 1024 * self.pods
                  fieldPath: .pods
                  message: is too few for spec.parallel, since a pod has at most 1,024 devices.
              properties:
                model:
                  description: Its name. Instances copy weights only from peers with the same model and revision.
                  type: string
                  minLength: 1
                  maxLength: 1024
                  x-kubernetes-validations: &immutable
                    - rule: self == oldSelf
                      message: cannot be changed. Delete the Instance and create it again.
                revision: {type: string, maxLength: 256, default: "", x-kubernetes-validations: *immutable}
                role:
                  description: A union instance does both prefill and decode.
                  type: string
                  enum: [prefill, decode, encode, union, training]
                  default: union
                  x-kubernetes-validations: *immutable
                engine:
                  description: Whose flags the launcher adds. A generic engine gets only variables.
                  type: string
                  enum: [vllm, sglang, torchrun, jax, generic]
                  default: generic
                  x-kubernetes-validations: *immutable
                engineOptions:
                  description: Each engine has its own.
                  type: object
                  maxProperties: 64
                  additionalProperties: {type: string, maxLength: 4096}
                  default: {}
                  x-kubernetes-validations: *immutable
                dispatchCapabilities:
                  description: How the engine can hand a request from prefill to decode.
                  type: array
                  maxItems: 16
                  items: {type: string, minLength: 1, maxLength: 63}
                  default: []
                  x-kubernetes-validations: *immutable
                pods:
                  description: How many ranked pods it has.
                  type: integer
                  minimum: 1
                  maximum: 8192
                  x-kubernetes-validations: *immutable
                parallel:
                  description: The product of the four sizes is the number of devices in all.
                  type: object
                  default: {}
                  x-kubernetes-validations: *immutable
                  properties:
                    data: {type: integer, minimum: 1, maximum: 8388608, default: 1}
                    tensor: {type: integer, minimum: 1, maximum: 8192, default: 1}
                    pipeline: {type: integer, minimum: 1, maximum: 8192, default: 1}
                    context: {type: integer, minimum: 1, maximum: 8192, default: 1}
                    expert: {type: boolean, default: false, description: Spread experts over those devices.}
                endpoints:
                  description: PerReplica runs a process with its own port for each replica. Single has one front door.
                  type: string
                  enum: [PerReplica, Single]
                  default: PerReplica
                  x-kubernetes-validations: *immutable
                cpuOnly:
                  description: Its pods have no devices, and the sizes count processes.
                  type: boolean
                  default: false
                  x-kubernetes-validations: *immutable
                port:
                  description: That of each pod's first endpoint.
                  type: integer
                  minimum: 1
                  maximum: 65535
                  default: 8000
                  x-kubernetes-validations: *immutable
                restart:
                  type: object
                  properties:
                    budget: {type: integer, minimum: 0, maximum: 1000000, description: Restarts in a row. 5 if left out.}
                    backoffSeconds: {type: number, minimum: 0, description: Before the first. It doubles. 1 if left out.}
                    maxBackoffSeconds: {type: number, minimum: 0, description: 120 if left out.}
                    stableSeconds: {type: number, minimum: 0, description: A run that refills the budget. 600 if left out.}
                assemblySeconds:
                  description: How long its pods may take to check in. The assembler's setting if left out.
                  type: number
                  minimum: 0
                  exclusiveMinimum: true
                startupSeconds:
                  description: How long its engines may take to become ready. The assembler's setting if left out.
                  type: number
                  minimum: 0
                  exclusiveMinimum: true
                servingLabels:
                  description: Its serving pods carry these while it is Running.
                  type: object
                  maxProperties: 32
                  additionalProperties:
                    type: string
                    maxLength: 63
                    pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                readyFollowers:
                  description: Headless pods become Ready too, for owners whose rollouts wait for every pod.
                  type: boolean
            status:
              description: Written by the assembler. It holds the phase, and the ranks that a new leader carries on with.
              type: object
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
              properties:
                version: {type: integer}
                phase:
                  description: Pending, Assembling, Starting, Running, Unready, Succeeded, Failed or Invalid.
                  type: string
                message: {type: string}
                generation: {type: integer, description: "The one that runs, or is being assembled."}
                restarts: {type: integer}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.moorage.dev
spec:
  group: moorage.dev
  scope: Cluster
  # Volcano has a Queue too, so the short name is the one that is sure to mean this.
  names: {kind: Queue, listKind: QueueList, plural: queues, singular: queue, shortNames: [mq]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="AsSpecified")].reason'}
        - {name: Guarantee, type: string, jsonPath: .status.guarantee}
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Share, type: string, jsonPath: .status.share}
        - {name: Waiting, type: string, jsonPath: .status.waiting}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="AsSpecified")].message', priority: 1}
      schema:
        openAPIV3Schema:
          description: A team's part of the cluster's devices. Pods name it with the label moorage.dev/queue.
          type: object
          properties:
            spec:
              type: object
              properties:
                parent:
                  description: The queue whose guarantee, limit and share this one divides with its siblings.
                  type: string
                  maxLength: 253
                weight:
                  description: Its part of idle capacity, against its siblings'. 1 if left out. With 0 it comes last.
                  type: integer
                  minimum: 0
                  maximum: 1000000000
                devices:
                  description: Its terms for each model. One that is not listed has no guarantee and no limit.
                  type: array
                  maxItems: 256
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [model]
                  items:
                    type: object
                    required: [model]
                    properties:
                      model:
                        description: As `moorage status` shows it, or * for each model that is not listed.
                        type: string
                        minLength: 1
                        maxLength: 253
                      guarantee:
                        description: Devices that it gets back whenever it wants them, such as 8, 0.25 or 250m.
                        x-kubernetes-preserve-unknown-fields: true
                      limit:
                        description: Devices that it never exceeds. No limit if left out.
                        x-kubernetes-preserve-unknown-fields: true
                      weight:
                        description: In place of the queue's weight, for this model.
                        type: integer
                        minimum: 0
                        maximum: 1000000000
                namespaces:
                  description: Who may use it, or * for all. Its parent's if left out, and never more than those.
                  type: array
                  maxItems: 4096
                  x-kubernetes-list-type: set
                  items: {type: string, maxLength: 63, pattern: '^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$'}
                default:
                  description: Whether it takes the pods of its namespaces that name no queue.
                  type: boolean
                minimumRunSeconds:
                  description: How long its pods run before another queue may reclaim them. Its parent's if left out.
                  type: integer
                  minimum: 0
                  maximum: 1000000000
            status:
              type: object
              x-kubernetes-map-type: atomic
              properties:
                version: {type: integer}
                observedGeneration: {type: integer}
                guarantee: {type: string, description: Of all models together.}
                used: {type: string, description: Of all models together.}
                share: {type: string, description: Of all models together.}
                waiting: {type: string, description: Of all models together.}
                devices:
                  description: In devices, its descendants included.
                  type: array
                  items:
                    type: object
                    properties:
                      model: {type: string}
                      guarantee: {type: string, description: After any scaling.}
                      limit: {type: string}
                      used: {type: string}
                      share: {type: string, description: "What it deserves now, given what all queues want."}
                      waiting: {type: string}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
