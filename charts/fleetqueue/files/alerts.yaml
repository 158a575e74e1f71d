# A Prometheus rule file. docs/operations.md says what to do about each alert.
groups:
  - name: fleetqueue
    rules:
      - alert: FleetqueueHasNoLeader
        expr: absent(fleetqueue_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No fleetqueue replica leads, so no queued job starts or reports its status.
      - alert: FleetqueueWorkerInactive
        expr: max by (cluster) (fleetqueue_worker_active) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The manager cannot use the worker {{ $labels.cluster }}.
      - alert: FleetqueueWatchFailing
        expr: max by (cluster, resource) (fleetqueue_watch_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.resource }} of {{ or $labels.cluster "this cluster" }} cannot be watched.
      - alert: FleetqueueJobsStranded
        expr: max by (cluster) (fleetqueue_worker_stranded_workloads) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Jobs stay on the lost worker {{ $labels.cluster }} until it returns or is evacuated.
      - alert: FleetqueueWorkerTokenExpiring
        expr: max by (cluster) (fleetqueue_worker_token_life_left_ratio) < 0.4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The token for the worker {{ $labels.cluster }} is overdue for renewal.
      - alert: FleetqueueQueueInactive
        expr: |
          max by (cluster_queue) (kueue_cluster_queue_status{status="pending"}) == 1
          and sum by (cluster_queue) (kueue_pending_workloads) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait in the ClusterQueue {{ $labels.cluster_queue }}, which is inactive.
      - alert: FleetqueueRequestsFailing
        expr: |
          sum by (cluster) (rate(fleetqueue_api_requests_total{code=~"401|403|429|5..|none"}[5m]))
          / sum by (cluster) (rate(fleetqueue_api_requests_total[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the requests to {{ or $labels.cluster "this cluster" }} fail.
      - alert: FleetqueueHistoryBehind
        expr: min(fleetqueue_history_database_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Attempts cannot be written to the history's database, and wait in ConfigMaps.
      - alert: FleetqueueFallingBehind
        expr: max by (name) (fleetqueue_work_queue_depth) > 500
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The work queue {{ $labels.name }} does not empty.
