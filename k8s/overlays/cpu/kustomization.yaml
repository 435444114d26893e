# One sweep on CPU workers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../team-cpu
components:
  - ../../sweep
