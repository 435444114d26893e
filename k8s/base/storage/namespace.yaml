apiVersion: v1
kind: Namespace
metadata:
  name: ccr
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# MLflow has no login of its own, so only this namespace may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-this-namespace
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
---
# KubeRay's operator asks the dashboard how a job is doing. Ray's token guards that port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray-dashboard
spec:
  podSelector:
    matchLabels: {ray.io/node-type: head}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
      ports:
        - port: 8265
