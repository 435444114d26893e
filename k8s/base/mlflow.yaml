# MLflow keeps its runs in PostgreSQL and its artifacts in S3, so the pod itself holds nothing.
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/name: mlflow}
  ports:
    - {name: http, port: 5000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  # Two servers must not migrate the database at once.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mlflow}
    spec:
      automountServiceAccountToken: false
      # The Service above would otherwise set MLFLOW_PORT to a URL, where MLflow reads a number.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          image: ccr-ray
          command:
            - mlflow
            - server
            - --host=0.0.0.0
            - --port=5000
            - --workers=1
            - --backend-store-uri=postgresql+psycopg://ccr@postgres:5432/mlflow
            - --artifacts-destination=s3://ccr/mlflow
            # Any other name gets 403. The last two are for `kubectl port-forward`.
            - --allowed-hosts=mlflow:*,localhost:*,127.0.0.1:*
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: s3}
            - secretRef: {name: postgres}
          env:
            # Its job runner is for language models, and takes 2 GB.
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
          ports:
            - {name: http, containerPort: 5000}
          readinessProbe: &probe
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          startupProbe: {<<: *probe, failureThreshold: 60}
          livenessProbe: {<<: *probe, failureThreshold: 12}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/ray}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
