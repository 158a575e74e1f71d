# The operators' configuration. With Helm, these are the values under `config`.
fleetqueue:
  placement:
    createNamespaces: true
