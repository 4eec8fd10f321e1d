# Prometheus rules. Scrape rsm.config.metrics.listen of every broker, in a job with "tierd" in its name.
# Give each command --config with the broker's server.properties.
groups:
  - name: tierd
    rules:
      - alert: TierdDataDamaged
        expr: tierd_damaged_segments > 0
        labels: { severity: page }
        annotations:
          summary: Topic {{ $labels.topic }} has {{ $labels.kind }} segments in the bucket.
          command: tierd verify --deep {{ $labels.topic }}
          runbook: docs/operating.md#tierddatadamaged

      - alert: TierdUploadsStuck
        expr: |
          tierd_upload_lag_seconds > 15 * 60
          unless ignoring (state) tierd_partition_state{state="paused"}
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A segment of {{ $labels.topic }}-{{ $labels.partition }} has waited over 15 minutes for its upload.
          command: tierd status
          runbook: docs/operating.md#tierduploadsstuck

      - alert: TierdDiskFillsSoon
        expr: tierd_disk_full_seconds < 6 * 3600
        for: 10m
        labels: { severity: page }
        annotations:
          summary: Waiting segments will fill a log directory of {{ $labels.instance }} within 6 hours.
          command: tierd status
          runbook: docs/operating.md#tierddiskfillssoon

      # No good probe for five minutes in all, a target that is down or lacks the metric, or no target at all.
      - alert: TierdStoreUnusable
        expr: |
          time() - tierd_store_probe_success_timestamp_seconds > 2 * 60
          or (up{job=~".*tierd.*"} unless on (job, instance) tierd_store_probe_success_timestamp_seconds)
          or (absent(tierd_store_probe_success_timestamp_seconds) unless on () up{job=~".*tierd.*"})
        for: 3m
        labels: { severity: page }
        annotations:
          summary: tierd cannot use the store, or does not report, on {{ or $labels.instance "any broker" }}.
          command: tierd doctor
          runbook: docs/operating.md#tierdstoreunusable

      - alert: TierdOldReadsFailing
        expr: |
          sum without (result) (rate(tierd_remote_reads_total{result="error"}[5m]))
          / sum without (result) (rate(tierd_remote_reads_total[5m])) > 0.01
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Over 1% of the old reads of {{ $labels.topic }} fail on {{ $labels.instance }}.
          command: tierd doctor
          runbook: docs/operating.md#tierdoldreadsfailing

      - alert: TierdGarbageStays
        expr: tierd_garbage_bytes > 0
        for: 24h
        labels: { severity: ticket }
        annotations:
          summary: The bucket has held garbage ({{ $labels.kind }}) for a day.
          command: tierd gc
          runbook: docs/operating.md#tierdgarbagestays

      # A loss cannot be undone, so this fires for the hour after each. The sum follows a leader that moves.
      - alert: TierdRecordsLost
        expr: |
          sum by (job, topic) (tierd_lost_offsets) > (
            max_over_time(sum by (job, topic) (tierd_lost_offsets)[1h:1m] offset 1h)
            or 0 * sum by (job, topic) (tierd_lost_offsets)
          )
        for: 2m
        labels: { severity: page }
        annotations:
          summary: A broker dropped records of {{ $labels.topic }} before they were copied.
          command: tierd status
          runbook: docs/operating.md#tierdrecordslost

      - alert: TierdNotReady
        expr: tierd_ready == 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: tierd on {{ $labels.instance }} has not been ready for 10 minutes.
          command: tierd doctor
          runbook: docs/operating.md#tierdnotready
