groups:
  - name: dragoman
    rules:
      - alert: DragomanDown
        expr: up{job="dragoman"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: The server does not answer. }

      - alert: DragomanErrors
        expr: |
          1 - sum by (instance) (rate(dragoman_requests_total{route=~".*(translate|score|detect)", status!~"500|504"}[5m]))
            / sum by (instance) (rate(dragoman_requests_total{route=~".*(translate|score|detect)"}[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations: { summary: More than 1% of requests fail or pass their deadline. }

      # A request's time depends on its size, and a sentence's wait does not.
      - alert: DragomanLatency
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(dragoman_queue_wait_seconds_bucket[5m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations: { summary: Sentences wait more than 10 seconds for their turn. Add a replica. }

      - alert: DragomanQueueFull
        expr: avg_over_time(dragoman_queue_tokens[5m]) / dragoman_queue_limit_tokens > 0.9
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The queue is nearly full, so requests get 503. Add a replica." }
