# Two workers with 32 GPUs each: one in racks of a single node, and one in racks of two.
#   fleetqueue sandbox up --layout examples/topology/layout.yaml
manager:
  queues: manager.yaml
workers:
  - name: narrow
    queues: worker.yaml
    nodes:
      - {gpuType: h100, rack: n1}
      - {gpuType: h100, rack: n2}
      - {gpuType: h100, rack: n3}
      - {gpuType: h100, rack: n4}
  - name: wide
    queues: worker.yaml
    nodes:
      - {gpuType: h100, count: 2, rack: w1}
      - {gpuType: h100, count: 2, rack: w2}
