# Prometheus alert rules. They expect the scrape job to be called "bloomgate".
groups:
  - name: bloomgate
    rules:
      - alert: BloomgateDown
        expr: up{job="bloomgate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "bloomgate on {{ $labels.instance }} does not answer"
          description: "Mail is deferred or goes unchecked. See `systemctl status bloomgate`."

      - alert: BloomgateUnknownVerdicts
        expr: sum by (instance) (increase(bloomgate_verdicts_total{verdict="unknown"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "bloomgate on {{ $labels.instance }} defers mail that it cannot check"
          description: "The log names the cause."

      - alert: BloomgateListNotServing
        expr: bloomgate_list_state{state=~"damaged|never_loaded"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "List {{ $labels.list }} on {{ $labels.instance }} is {{ $labels.state }}"
          description: "`bloomgate status` names the cause."

      - alert: BloomgateListBehindItsFiles
        expr: bloomgate_list_state{state=~"outdated|last_good"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "List {{ $labels.list }} on {{ $labels.instance }} serves an old version"
          description: "Run `bloomgate reload`, which names the cause if it fails."

      - alert: BloomgateListHeldBack
        expr: bloomgate_list_state{state="held_back"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "List {{ $labels.list }} on {{ $labels.instance }} became empty or halved, and is held back"
          description: "Restore its source or, if that is meant, run `bloomgate accept-shrink`."

      - alert: BloomgateListShrank
        expr: bloomgate_list_entries < 0.5 * (bloomgate_list_entries offset 1h > 100)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "List {{ $labels.list }} on {{ $labels.instance }} lost half its entries"
          description: "Check whether its file was cut short."

      - alert: BloomgateFeedStale
        expr: bloomgate_feed_stale == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Feed {{ $labels.list }} on {{ $labels.instance }} is stale"
          description: "The last good copy serves. `bloomgate status` shows the last error."

      - alert: BloomgateReloadFailed
        expr: bloomgate_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The last reload on {{ $labels.instance }} failed"
          description: "The old settings and lists serve. `bloomgate status` shows the error."

      - alert: BloomgateLiveEntriesMissing
        expr: bloomgate_live_state{state!="current"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The live entries on {{ $labels.instance }} are {{ $labels.state }}"
          description: "Mail that would be blocked is deferred. `bloomgate status` names the cause."

      - alert: BloomgateLiveStoreRestored
        expr: time() - bloomgate_live_restored_timestamp_seconds < 86400
        labels: { severity: warning }
        annotations:
          summary: "The live store on {{ $labels.instance }} was restored; changes lost: {{ $labels.lost }}"
          description: "`bloomgate status` names the cause, and the time that it went back to."

      - alert: BloomgateLiveStoreNotWritable
        expr: bloomgate_live_last_write_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "bloomgate on {{ $labels.instance }} cannot store live entries"
          description: "Changes are refused. Look at the disk of the state directory."

      - alert: BloomgateFleetMayEvict
        expr: bloomgate_fleet_may_evict == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The fleet's server may evict the keys of {{ $labels.instance }}"
          description: "Set its maxmemory-policy to noeviction."

      - alert: BloomgateFleetUnreachable
        expr: bloomgate_fleet_connected == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "bloomgate on {{ $labels.instance }} has lost the fleet's server"
          description: "It keeps its verdicts, but misses and refuses changes to live entries."

      - alert: BloomgateSlow
        expr: |
          histogram_quantile(0.99, sum by (instance, le) (rate(bloomgate_verdict_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One verdict in 100 on {{ $labels.instance }} takes over 100 ms"
          description: "Look at the disk of the state directory."

      - alert: BloomgateConnectionsDropped
        expr: increase(bloomgate_dropped_connections_total{reason=~"evicted|failed_accept"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "bloomgate on {{ $labels.instance }} has no room for all its clients"
          description: "The log names the socket. Raise listen.max_connections, or find the flood."

      - alert: BloomgateLogLinesDropped
        expr: increase(bloomgate_dropped_log_lines_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "bloomgate on {{ $labels.instance }} loses log lines"
          description: "The log's reader is too slow, so some hits cannot be traced."
