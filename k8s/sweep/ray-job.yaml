apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: places365
  namespace: ccr
spec:
  entrypoint: jobs/tune_places365.py
  # Any option of the job, as CCR_<OPTION>. Ray shows these, so put no password here.
  runtimeEnvYAML: |
    env_vars:
      CCR_DATA: s3://ccr/data/places365
      CCR_OUT: s3://ccr/sweeps/places365
      CCR_TRIALS: "100"
      CCR_REGISTER: places365
  # Each retry is a new cluster, which resumes the sweep from S3 and PostgreSQL.
  backoffLimit: 5
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  submissionMode: K8sJobMode
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: ray-job-submitter
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {cpu: "1", memory: 1Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
