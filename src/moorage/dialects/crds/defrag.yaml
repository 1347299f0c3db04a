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
