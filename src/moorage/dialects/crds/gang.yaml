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
