# SeaweedFS as the S3 store for data sets, embeddings, sweeps and MLflow's artifacts.
apiVersion: v1
kind: Service
metadata:
  name: s3
spec:
  selector: {app.kubernetes.io/name: s3}
  ports:
    - {name: s3, port: 8333, targetPort: s3}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: s3
spec:
  serviceName: s3
  selector:
    matchLabels: {app.kubernetes.io/name: s3}
  template:
    metadata:
      labels: {app.kubernetes.io/name: s3}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: seaweedfs
          # Versions 4.12 to 4.20 can spin on a whole core while idle.
          image: chrislusf/seaweedfs:4.09
          command:
            - weed
            - server
            - -dir=/data
            # Its master, volume server and filer take no password, so they stay on loopback.
            - -ip=127.0.0.1
            - -master.telemetry=false
            - -master.volumeSizeLimitMB=1024
            - -volume.max=0
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port=8333
            - -s3.port.iceberg=0
          # Named one by one: with neither key, SeaweedFS would start and let anyone in.
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom:
                secretKeyRef: {name: s3, key: AWS_ACCESS_KEY_ID}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: s3, key: AWS_SECRET_ACCESS_KEY}
          ports:
            - {name: s3, containerPort: 8333}
          readinessProbe: &probe
            httpGet: {path: /healthz, port: s3}
            timeoutSeconds: 5
          startupProbe: {<<: *probe, failureThreshold: 60}
          livenessProbe: {<<: *probe, failureThreshold: 12}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "4", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
