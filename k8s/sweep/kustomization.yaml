# Turns the team's cluster into one sweep: a RayJob that starts such a cluster, and then ends it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ray-job.yaml
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
        options: {create: true}
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.securityContext}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.securityContext]
        options: {create: true}
  - source:
      kind: RayCluster
      fieldPath: spec.headGroupSpec.template.spec.containers.0.securityContext
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.containers.0.securityContext]
        options: {create: true}
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.containers.0.image}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.containers.0.image]
        options: {create: true}
patches:
  # The RayCluster is only the pattern here, and is not applied.
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /metadata/annotations/config.kubernetes.io~1local-config
        value: "true"
