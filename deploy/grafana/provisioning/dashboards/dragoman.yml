apiVersion: 1
providers:
  - { name: dragoman, type: file, options: { path: /etc/grafana/dashboards } }
