# Values for the chart that make it queue a further kind. Use them on the manager and its workers.
config:
  fleetqueue:
    jobKinds:
      - apiVersion: example.com/v1
        kind: Simulation
        plural: simulations
        ownController: example.com/simulation-controller
        podSets:
          - {at: spec.solver, name: solver, count: ranks}
        podNameLabel: example.com/simulation
        active:
          - {field: status.runningRanks}
        succeeded: {field: status.phase, values: [Converged]}
        failed: {field: status.phase, values: [Diverged, Crashed]}
