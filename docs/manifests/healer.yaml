# Heals the installations of the namespace that it is applied to. Apply roles.yaml first, and set the image.
# ../healing.md shows how to let it see nodes, and how to heal every namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clickhouse-healer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clickhouse-healer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubectl-clickhouse-heal
subjects:
  - kind: ServiceAccount
    name: clickhouse-healer
---
# For Prometheus. monitoring/ has a ServiceMonitor, alert rules and a dashboard.
apiVersion: v1
kind: Service
metadata:
  name: clickhouse-healer
  labels:
    app.kubernetes.io/name: clickhouse-healer
spec:
  clusterIP: None
  publishNotReadyAddresses: true # the metrics say why a healer is not ready
  selector:
    app.kubernetes.io/name: clickhouse-healer
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clickhouse-healer
spec:
  replicas: 1 # more are safe: each repair takes its installation's lock
  selector:
    matchLabels:
      app.kubernetes.io/name: clickhouse-healer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: clickhouse-healer
    spec:
      serviceAccountName: clickhouse-healer
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: healer
          image: kubectl-clickhouse:dev # built from the Dockerfile
          args: [heal, --watch, --output=json, "--listen=:8080"]
          ports:
            - name: metrics
              containerPort: 8080
          # The port opens once the objects are listed and every host has been probed.
          startupProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 5
            failureThreshold: 60
          # It fails while the role allows no repair, or every replica refuses the login.
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
