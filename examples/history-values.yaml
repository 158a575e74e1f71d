# Chart values for a manager that keeps its history in PostgreSQL. Make the Secret first:
#   kubectl -n kueue-system create secret generic history \
#     --from-literal=uri=postgresql://USER:PASSWORD@HOST/DATABASE
history:
  secret: {name: history, key: uri}
config:
  fleetqueue:
    history:
      retention: 730d
