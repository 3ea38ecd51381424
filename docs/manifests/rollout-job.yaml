# Runs one rollout inside the cluster. Apply roles.yaml first, and set the image and the arguments.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clickhouse-rollout
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clickhouse-rollout
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubectl-clickhouse-roll
subjects:
  - kind: ServiceAccount
    name: clickhouse-rollout
---
apiVersion: batch/v1
kind: Job
metadata:
  name: clickhouse-rollout
spec:
  # Repeating the command resumes the rollout, so a pod that dies is replaced.
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # Bad usage, a refusal, and a rollout that was paused or has halted all need a person.
      - action: FailJob
        onExitCodes:
          operator: In
          values: [2, 3, 4]
  template:
    spec:
      serviceAccountName: clickhouse-rollout
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: rollout
          image: kubectl-clickhouse:dev # built from the Dockerfile
          args: [rollout, chi/events, "--image=clickhouse/clickhouse-server:25.8", --yes]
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
