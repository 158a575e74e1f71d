# A lab with three teams, two types of GPU and two workers. Each node has 8 GPUs.
#   fleetqueue sandbox up --layout examples/lab/layout.yaml
manager:
  queues: manager.yaml
workers:
  - name: worker-1
    queues: worker-1.yaml
    nodes:
      - {gpuType: a100, count: 2, rack: r1}
  - name: worker-2
    queues: worker-2.yaml
    nodes:
      - {gpuType: a100, rack: r1}
      - {gpuType: h100, count: 2, rack: r2}
