# For the Prometheus Operator. Apply it to the healer's namespace, with any label that your Prometheus selects by.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: clickhouse-healer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: clickhouse-healer
  endpoints:
    - port: metrics
      interval: 30s
      honorLabels: true # keeps the installation's namespace, which would otherwise be replaced by the healer's
