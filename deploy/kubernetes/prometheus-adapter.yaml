# Values for the chart prometheus-community/prometheus-adapter. They give the autoscaler each pod's
# mean wait for the engine, which is 0 for a pod with no frames.
rules:
  custom:
    - seriesQuery: 'visd_queue_seconds_count{namespace!="",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {as: visd_mean_queue_seconds}
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(visd_queue_seconds_sum{<<.LabelMatchers>>}[2m]))
        / clamp_min(sum by (<<.GroupBy>>) (rate(visd_queue_seconds_count{<<.LabelMatchers>>}[2m])), 0.001)
