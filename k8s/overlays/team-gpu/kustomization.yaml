# A cluster for a team, with one GPU on each worker.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: RayCluster}
    path: gpu-workers.yaml
