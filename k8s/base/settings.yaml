# Where things are. Passwords are in the Secrets `s3` and `postgres`, which you create.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  CCR_CACHE: s3://ccr/embeddings
  CCR_STUDY_STORAGE: postgresql+psycopg://ccr@postgres:5432/study
  MLFLOW_TRACKING_URI: http://mlflow:5000
---
# Ray's head asks cloud metadata addresses who hosts it, unless its home holds this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ray-home
data:
  ray_bootstrap_config.yaml: "{}"
