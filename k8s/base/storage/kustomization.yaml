# What outlives every Ray cluster. Apply it by itself first, to upload the data.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ccr
resources:
  - namespace.yaml
  - postgres.yaml
  - s3.yaml
