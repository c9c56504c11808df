apiVersion: 1
providers:
  - name: segb
    type: file
    options: { path: /etc/grafana/dashboards }
