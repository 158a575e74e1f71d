# For `promtool test rules`. A sample stands for a minute.
rule_files: [../../charts/fleetqueue/files/alerts.yaml]
tests:
  - name: a healthy fleet with a brief outage raises nothing
    interval: 1m
    input_series:
      - {series: 'fleetqueue_leader{instance="a"}', values: 1+0x9 0+0x20}
      - {series: 'fleetqueue_leader{instance="b"}', values: 0+0x10 1+0x20}
      - {series: 'fleetqueue_worker_active{cluster="east"}', values: 1 0 0 1+0x30}
      - {series: 'fleetqueue_worker_stranded_workloads{cluster="east"}', values: 0 3 3 0+0x30}
      - {series: 'fleetqueue_worker_token_life_left_ratio{cluster="east"}', values: 0.5+0x30}
      - {series: 'kueue_cluster_queue_status{cluster_queue="idle",status="pending"}', values: 1+0x30}
      - {series: 'kueue_pending_workloads{cluster_queue="idle"}', values: 0+0x30}
      - {series: 'fleetqueue_api_requests_total{cluster="east",code="404"}', values: 0+15x30}
      - {series: 'fleetqueue_work_queue_depth{name="Workload"}', values: 5000 2000 0+0x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}
  - name: each lasting fault raises its alert
    interval: 1m
    input_series:
      - {series: 'fleetqueue_leader{instance="a"}', values: 0+0x30}
      - {series: 'fleetqueue_worker_active{cluster="east"}', values: 0+0x30}
      - {series: 'fleetqueue_worker_stranded_workloads{cluster="east"}', values: 3+0x30}
      - {series: 'fleetqueue_worker_token_life_left_ratio{cluster="east"}', values: 0.3+0x30}
      - {series: 'fleetqueue_watch_failing{cluster="east",resource="jobs"}', values: 1+0x30}
      - {series: 'kueue_cluster_queue_status{cluster_queue="gpus",status="pending"}', values: 1+0x30}
      - {series: 'kueue_pending_workloads{cluster_queue="gpus"}', values: 3+0x30}
      - {series: 'fleetqueue_api_requests_total{cluster="east",code="none"}', values: 0+15x30}
      - {series: 'fleetqueue_work_queue_depth{name="Workload"}', values: 5000+0x30}
      - {series: fleetqueue_history_database_up, values: 0+0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FleetqueueHasNoLeader"}', value: 1}
          - {labels: '{alertname="FleetqueueWorkerInactive"}', value: 1}
          - {labels: '{alertname="FleetqueueJobsStranded"}', value: 1}
          - {labels: '{alertname="FleetqueueWorkerTokenExpiring"}', value: 1}
          - {labels: '{alertname="FleetqueueWatchFailing"}', value: 1}
          - {labels: '{alertname="FleetqueueQueueInactive"}', value: 1}
          - {labels: '{alertname="FleetqueueRequestsFailing"}', value: 1}
          - {labels: '{alertname="FleetqueueHistoryBehind"}', value: 1}
          - {labels: '{alertname="FleetqueueFallingBehind"}', value: 1}
