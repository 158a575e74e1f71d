# On the manager: a ClusterQueue that lists this check runs its jobs on the workers of the
# MultiKueueConfig `fleet`, which `fleetqueue join` creates.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: fleet}
spec:
  controllerName: kueue.x-k8s.io/multikueue
  parameters: {apiGroup: kueue.x-k8s.io, kind: MultiKueueConfig, name: fleet}
