# PostgreSQL, with one database for the Optuna studies and one for MLflow.
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app.kubernetes.io/name: postgres}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: postgres-databases
data:
  databases.sql: |
    CREATE DATABASE study;
    CREATE DATABASE mlflow;
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: {app.kubernetes.io/name: postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/name: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:18
          env:
            - {name: PGDATA, value: /var/lib/postgresql/18/docker}
            - {name: POSTGRES_USER, value: ccr}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: PGPASSWORD}
          ports:
            - {name: postgres, containerPort: 5432}
          # Over TCP, because the server that first makes the databases has only a socket.
          readinessProbe: &probe
            exec:
              command: [pg_isready, --host=127.0.0.1, --port=5432, --username=ccr]
            timeoutSeconds: 5
          startupProbe: {<<: *probe, failureThreshold: 60}
          livenessProbe: {<<: *probe, failureThreshold: 12}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: databases, mountPath: /docker-entrypoint-initdb.d}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: databases, configMap: {name: postgres-databases}}
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
