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
