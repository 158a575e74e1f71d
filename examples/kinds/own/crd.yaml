# A made-up kind. Its controller would make no pods while `suspend` is set, and would leave alone a
# job whose `managedBy` names another.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: simulations.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Simulation, plural: simulations}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                suspend: {type: boolean}
                managedBy: {type: string}
                solver:
                  type: object
                  properties:
                    ranks: {type: integer}
                    template: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                phase: {type: string}
                message: {type: string}
                runningRanks: {type: integer}
