# Chart values for a kind whose own controller makes its Workloads, such as flow.yaml.
config:
  integrations:
    externalFrameworks: [Flow.v1.example.com]  # what a Flow creates is not queued again
  multiKueue:
    externalFrameworks: [{name: Flow.v1.example.com}]  # a manager sends Flows to its workers
