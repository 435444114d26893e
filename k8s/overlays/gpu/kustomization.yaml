# One sweep on GPU workers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../team-gpu
components:
  - ../../sweep
