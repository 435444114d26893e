# The team's cluster. A sweep's RayJob takes a copy of this spec for a cluster of its own.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: team
spec:
  # KubeRay makes a token, and gives it to every pod, only when both of these are written out.
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {cpu: 500m, memory: 512Mi}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      # The head runs the drivers. No trial or encoder may crowd them.
      num-cpus: "0"
      object-store-memory: "5000000000"
    template:
      spec:
        enableServiceLinks: false
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray-head
            image: ccr-ray
            envFrom:
              - configMapRef: {name: settings}
              - secretRef: {name: s3}
              - secretRef: {name: postgres}
            env:
              # What the autoscaler may add. Keep it equal to workerGroupSpecs.
              - name: CCR_WORKER_GROUPS
                value: '[{"cpus": 8, "gpus": 0, "max_nodes": 4}]'
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            # The node's agent answers for its raylet and, on the head, for the GCS.
            readinessProbe: &probe
              httpGet: {path: /api/healthz, port: 52365}
              timeoutSeconds: 5
            startupProbe: &startup {<<: *probe, failureThreshold: 60}
            livenessProbe: &liveness {<<: *probe, failureThreshold: 30}
            resources:
              requests: {cpu: "4", memory: 20Gi}
              limits: {cpu: "4", memory: 20Gi}
            securityContext: &container-security
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: home, mountPath: /home/ray}
              - name: ray-home
                mountPath: /home/ray/ray_bootstrap_config.yaml
                subPath: ray_bootstrap_config.yaml
              - {name: shared-mem, mountPath: /dev/shm}
              - {name: tmp, mountPath: /tmp}
        volumes:
          - {name: home, emptyDir: {}}
          - {name: ray-home, configMap: {name: ray-home}}
          - {name: shared-mem, emptyDir: {medium: Memory, sizeLimit: 6Gi}}
          - {name: tmp, emptyDir: {}}
  workerGroupSpecs:
    - groupName: workers
      minReplicas: 0
      maxReplicas: 4
      rayStartParams:
        object-store-memory: "5000000000"
      template:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *pod-security
          containers:
            - name: ray-worker
              image: ccr-ray
              # Workers read images, and nothing else: their results go back through the driver.
              envFrom:
                - configMapRef: {name: settings}
                - secretRef: {name: s3}
              readinessProbe: *probe
              startupProbe: *startup
              livenessProbe: *liveness
              resources:
                requests: {cpu: "8", memory: 20Gi}
                limits: {cpu: "8", memory: 20Gi}
              securityContext: *container-security
              volumeMounts:
                - {name: home, mountPath: /home/ray}
                - {name: shared-mem, mountPath: /dev/shm}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: home, emptyDir: {}}
            - {name: shared-mem, emptyDir: {medium: Memory, sizeLimit: 6Gi}}
            - {name: tmp, emptyDir: {}}
