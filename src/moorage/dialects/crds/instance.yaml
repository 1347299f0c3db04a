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
