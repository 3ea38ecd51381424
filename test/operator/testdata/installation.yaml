apiVersion: v1
kind: Service
metadata: {name: trial-zookeeper}
spec:
  clusterIP: None
  selector: {app: trial-zookeeper}
  ports: [{port: 2181}]
---
apiVersion: v1
kind: Pod
metadata:
  name: trial-zookeeper
  labels: {app: trial-zookeeper}
spec:
  containers:
    - name: zookeeper
      image: zookeeper:3.8
      readinessProbe: {tcpSocket: {port: 2181}, periodSeconds: 1}
---
apiVersion: clickhouse.altinity.com/v1
kind: ClickHouseInstallation
metadata: {name: trial}
spec:
  # The suite removes suspend after it has applied OPERATOR_OVERLAY.
  suspend: "yes"
  defaults:
    templates: {podTemplate: server, dataVolumeClaimTemplate: data}
  configuration:
    zookeeper:
      nodes: [{host: trial-zookeeper}]
    clusters:
      - name: main
        layout: {shardsCount: 2, replicasCount: 2}
  templates:
    podTemplates:
      - name: server
        spec:
          containers:
            - name: clickhouse
              image: clickhouse/clickhouse-server:24.8
    volumeClaimTemplates:
      - name: data
        spec:
          accessModes: [ReadWriteOnce]
          resources: {requests: {storage: 1Gi}}
