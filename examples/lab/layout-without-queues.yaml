# The clusters of layout.yaml, with the teams' namespaces and no queues yet.
# docs/walkthrough-admin.md starts from here.
manager:
  queues: namespaces.yaml
workers:
  - name: worker-1
    queues: namespaces.yaml
    nodes:
      - {gpuType: a100, count: 2, rack: r1}
  - name: worker-2
    queues: namespaces.yaml
    nodes:
      - {gpuType: a100, rack: r1}
      - {gpuType: h100, count: 2, rack: r2}
