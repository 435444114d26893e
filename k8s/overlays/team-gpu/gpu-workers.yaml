# Embedding is bound by decoding, which is why each GPU comes with this many CPUs.
- op: replace
  path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources
  value:
    requests: {cpu: "12", memory: 32Gi, nvidia.com/gpu: "1"}
    limits: {cpu: "12", memory: 32Gi, nvidia.com/gpu: "1"}
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/tolerations
  value:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
- op: replace
  path: /spec/headGroupSpec/template/spec/containers/0/env/0
  value:
    name: CCR_WORKER_GROUPS
    value: '[{"cpus": 12, "gpus": 1, "max_nodes": 4}]'
