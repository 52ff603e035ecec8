# For `promtool test rules`.
rule_files: [alerts.yml]
tests:
  - name: a healthy daemon raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="bloomgate"}', values: 1x90 }
      - { series: 'bloomgate_verdicts_total{verdict="block"}', values: 0+9x90 }
      - { series: 'bloomgate_verdicts_total{verdict="unknown"}', values: 3x90 }
      - { series: 'bloomgate_list_state{state="current"}', values: 1x90 }
      - { series: 'bloomgate_list_state{state="outdated"}', values: 0x75 1x2 0x12 }
      - { series: 'bloomgate_list_entries{list="big"}', values: 1000x60 600x30 }
      - { series: 'bloomgate_list_entries{list="tiny"}', values: 4x60 1x30 }
      - { series: bloomgate_feed_stale, values: 0x90 }
      - { series: bloomgate_last_reload_successful, values: 1x90 }
      - { series: bloomgate_fleet_connected, values: 1x90 }
      - { series: bloomgate_fleet_may_evict, values: 0x90 }
      - { series: 'bloomgate_live_state{state="current"}', values: 1x90 }
      - { series: bloomgate_live_last_write_successful, values: 1x90 }
      - { series: 'bloomgate_verdict_seconds_bucket{le="0.025"}', values: 0+999x90 }
      - { series: 'bloomgate_verdict_seconds_bucket{le="+Inf"}', values: 0+1000x90 }
      - { series: 'bloomgate_dropped_connections_total{reason="refused"}', values: 0+1x90 }
      - { series: bloomgate_dropped_log_lines_total, values: 7x90 }
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 78m
        exp_samples: []

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - { series: 'up{job="bloomgate"}', values: 0x90 }
      - { series: 'bloomgate_verdicts_total{verdict="unknown"}', values: 0+1x90 }
      - { series: 'bloomgate_list_state{state="damaged"}', values: 1x90 }
      - { series: 'bloomgate_list_state{state="last_good"}', values: 1x90 }
      - { series: 'bloomgate_list_state{state="held_back"}', values: 1x90 }
      - { series: bloomgate_list_entries, values: 1000x60 400x30 }
      - { series: bloomgate_feed_stale, values: 1x90 }
      - { series: bloomgate_last_reload_successful, values: 0x90 }
      - { series: bloomgate_fleet_connected, values: 0x90 }
      - { series: bloomgate_fleet_may_evict, values: 1x90 }
      - { series: 'bloomgate_live_state{state="unreadable"}', values: 1x90 }
      - { series: 'bloomgate_live_restored_timestamp_seconds{lost="none"}', values: 60x90 }
      - { series: bloomgate_live_last_write_successful, values: 0x90 }
      - { series: 'bloomgate_verdict_seconds_bucket{le="0.1"}', values: 0+90x90 }
      - { series: 'bloomgate_verdict_seconds_bucket{le="1"}', values: 0+100x90 }
      - { series: 'bloomgate_verdict_seconds_bucket{le="+Inf"}', values: 0+100x90 }
      - { series: 'bloomgate_dropped_connections_total{reason="evicted"}', values: 0+1x90 }
      - { series: bloomgate_dropped_log_lines_total, values: 0+1x90 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 78m
        exp_samples: [{ labels: "{}", value: 16 }]
