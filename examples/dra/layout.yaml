# A worker whose nodes report no GPU. They get theirs from devices.yaml.
#   fleetqueue sandbox up --layout examples/dra/layout.yaml --config examples/dra/config.yaml
manager:
  queues: manager.yaml
workers:
  - name: worker-1
    queues: worker.yaml
    nodes:
      - {name: gpu, count: 2, gpus: 0}
