# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: each alert fires for the instance in trouble, and not for the sound one
    interval: 1m
    input_series:
      - { series: 'up{job="dragoman", instance="bad"}', values: 0x30 }
      - { series: 'up{job="dragoman", instance="good"}', values: 1x30 }
      - { series: 'dragoman_requests_total{instance="bad", route="/translate", status="200"}', values: 0+90x30 }
      - { series: 'dragoman_requests_total{instance="bad", route="/translate", status="500"}', values: 0+10x30 }
      - { series: 'dragoman_requests_total{instance="good", route="/translate", status="200"}', values: 0+90x30 }
      - { series: 'dragoman_requests_total{instance="good", route="/translate", status="422"}', values: 0+90x30 }
      - { series: 'dragoman_queue_wait_seconds_bucket{instance="bad", le="10"}', values: 0+1x30 }
      - { series: 'dragoman_queue_wait_seconds_bucket{instance="bad", le="30"}', values: 0+9x30 }
      - { series: 'dragoman_queue_wait_seconds_bucket{instance="bad", le="+Inf"}', values: 0+9x30 }
      - { series: 'dragoman_queue_wait_seconds_bucket{instance="good", le="10"}', values: 0+9x30 }
      - { series: 'dragoman_queue_wait_seconds_bucket{instance="good", le="+Inf"}', values: 0+9x30 }
      - { series: 'dragoman_queue_tokens{instance="bad"}', values: 95x30 }
      - { series: 'dragoman_queue_tokens{instance="good"}', values: 85x30 }
      - { series: 'dragoman_queue_limit_tokens{instance="bad"}', values: 100x30 }
      - { series: 'dragoman_queue_limit_tokens{instance="good"}', values: 100x30 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DragomanDown", instance="bad"}', value: 1 }
          - { labels: '{alertname="DragomanErrors", instance="bad"}', value: 1 }
          - { labels: '{alertname="DragomanLatency", instance="bad"}', value: 1 }
          - { labels: '{alertname="DragomanQueueFull", instance="bad"}', value: 1 }
