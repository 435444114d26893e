apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ccr
resources:
  - storage
  - settings.yaml
  - mlflow.yaml
  - ray-cluster.yaml
images:
  # Where you pushed the image that k8s/Dockerfile builds.
  - name: ccr-ray
    newName: registry.example.com/ccr-ray
    newTag: 0.1.0
