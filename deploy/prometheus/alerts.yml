# Examples: set the thresholds to suit your pool.
# Every broker repeats towline_pool_*, so these take the max. Each has its own towline_broker_*, so these take the sum.
groups:
  - name: towline
    rules:
      - alert: TowlineBrokerDown
        expr: up{job=~"towline.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. It is down, or it refuses the token."

      - alert: TowlineStoreDown
        expr: towline_broker_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gets no answer from its database. See its log."

      - alert: TowlineDiskFull
        expr: towline_broker_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no new work, as its disk is full. Try `towline purge`."

      - alert: TowlineDutiesUnattended
        expr: min by (job) (towline_pool_unattended_duties) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process drives some site, or keeps house. Start a `towline worker`."

      - alert: TowlineSiteError
        # Only a pilot that joins clears some errors, and none is sent for while nothing is queued.
        expr: >
          max by (job, site) (towline_pool_site_errors) > 0
          and on (job) max by (job) (towline_pool_tasks{state="queued"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Site {{ $labels.site }} has an error while tasks wait. See `towline site show {{ $labels.site }}`."

      - alert: TowlineQueueStalled
        # Tasks may be too short ever to be seen running.
        expr: >
          max by (job) (towline_pool_tasks{state="queued"}) > 0
          and max by (job) (towline_pool_tasks{state="running"}) == 0
          and sum by (job) (increase(towline_broker_task_ends_total{state=~"done|failed"}[5m])) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Tasks are queued, and none has run for an hour. See `towline top` and `towline why`."

      - alert: TowlineTasksFailing
        expr: >
          sum by (job) (increase(towline_broker_task_ends_total{state="failed"}[15m])) > 20
          > sum by (job) (increase(towline_broker_task_ends_total{state="done"}[15m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More tasks fail than succeed. See `towline top` and `towline why`."

      - alert: TowlinePilotsLost
        expr: sum by (job, site) (increase(towline_broker_pilots_lost_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Pilots at {{ $labels.site }} are killed or fall silent. The log names their hosts."

      - alert: TowlineSyncsSlow
        expr: histogram_quantile(0.99, rate(towline_broker_sync_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is slow to answer pilots. Compare towline_broker_commit_seconds."
