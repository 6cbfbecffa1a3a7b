# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - name: a pool in trouble
    interval: 1m
    input_series:
      - {series: 'up{job="towline",instance="b"}', values: 0x70}
      - {series: 'towline_broker_store_up{job="towline",instance="a"}', values: 0x70}
      - {series: 'towline_broker_disk_full{job="towline",instance="a"}', values: 1x70}
      - {series: 'towline_pool_unattended_duties{job="towline",instance="a"}', values: 2x70}
      - {series: 'towline_pool_site_errors{job="towline",instance="a",site="hpc"}', values: 1x70}
      - {series: 'towline_pool_site_errors{job="towline",instance="b",site="hpc"}', values: 1x70}
      - {series: 'towline_pool_tasks{job="towline",instance="a",state="queued"}', values: 9x70}
      - {series: 'towline_pool_tasks{job="towline",instance="a",state="running"}', values: 0x70}
      - {series: 'towline_broker_task_ends_total{job="towline",instance="a",state="done"}', values: 5x70}
      # Neither broker's share would be enough alone.
      - {series: 'towline_broker_task_ends_total{job="other",instance="a",state="failed"}', values: 0+1x70}
      - {series: 'towline_broker_task_ends_total{job="other",instance="b",state="failed"}', values: 0+1x70}
      - {series: 'towline_broker_task_ends_total{job="other",instance="a",state="done"}', values: 0+1x70}
      - {series: 'towline_broker_pilots_lost_total{job="towline",instance="a",site="hpc"}', values: 0x60 3x10}
      - {series: 'towline_broker_pilots_lost_total{job="towline",instance="b",site="hpc"}', values: 0x60 3x10}
      - {series: 'towline_broker_sync_seconds_bucket{job="towline",instance="a",le="1.0"}', values: 0+90x70}
      - {series: 'towline_broker_sync_seconds_bucket{job="towline",instance="a",le="2.5"}', values: 0+100x70}
      - {series: 'towline_broker_sync_seconds_bucket{job="towline",instance="a",le="+Inf"}', values: 0+100x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 68m
        exp_samples:
          - {labels: '{alertname="TowlineBrokerDown"}', value: 1}
          - {labels: '{alertname="TowlineStoreDown"}', value: 1}
          - {labels: '{alertname="TowlineDiskFull"}', value: 1}
          - {labels: '{alertname="TowlineDutiesUnattended"}', value: 1}
          - {labels: '{alertname="TowlineSiteError"}', value: 1}
          - {labels: '{alertname="TowlineQueueStalled"}', value: 1}
          - {labels: '{alertname="TowlineTasksFailing"}', value: 1}
          - {labels: '{alertname="TowlinePilotsLost"}', value: 1}
          - {labels: '{alertname="TowlineSyncsSlow"}', value: 1}
    alert_rule_test:
      - alertname: TowlineSiteError
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: towline, site: hpc, severity: warning}
            exp_annotations:
              summary: Site hpc has an error while tasks wait. See `towline site show hpc`.

  - name: a healthy pool of tiny tasks, whose broker restarts, and an idle one with an old error
    interval: 1m
    input_series:
      - {series: 'up{job="towline",instance="a"}', values: 1x63 0 1x6}
      - {series: 'towline_broker_store_up{job="towline",instance="a"}', values: 1x70}
      - {series: 'towline_broker_disk_full{job="towline",instance="a"}', values: 0x70}
      - {series: 'towline_pool_unattended_duties{job="towline",instance="a"}', values: 0x64 1 0x5}
      - {series: 'towline_pool_site_errors{job="towline",instance="a",site="hpc"}', values: 0x70}
      - {series: 'towline_pool_site_errors{job="idle",instance="a",site="hpc"}', values: 1x70}
      - {series: 'towline_pool_tasks{job="idle",instance="a",state="queued"}', values: 0x70}
      - {series: 'towline_pool_tasks{job="towline",instance="a",state="queued"}', values: 900x70}
      - {series: 'towline_pool_tasks{job="towline",instance="a",state="running"}', values: 0x70}
      - {series: 'towline_broker_task_ends_total{job="towline",instance="a",state="done"}', values: 0+100x63 _ 0+100x5}
      - {series: 'towline_broker_task_ends_total{job="towline",instance="a",state="failed"}', values: 0+5x63 _ 0+5x5}
      - {series: 'towline_broker_pilots_lost_total{job="towline",instance="a",site="hpc"}', values: 40x63 _ 0 1x4}
      - {series: 'towline_broker_sync_seconds_bucket{job="towline",instance="a",le="1.0"}', values: 0+100x70}
      - {series: 'towline_broker_sync_seconds_bucket{job="towline",instance="a",le="+Inf"}', values: 0+100x70}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[70m])', eval_time: 70m, exp_samples: []}
