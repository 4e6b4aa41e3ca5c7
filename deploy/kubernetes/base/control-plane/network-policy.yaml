# Nothing comes in but what the policies below, and those of NATS and etcd, allow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: control-plane
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: control-plane }
  policyTypes: [Ingress]
  ingress:
    # Any port: each service picks a free one, and names it on the bus.
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/component: control-plane }
    - from:
        - namespaceSelector:
            matchLabels: { berth/monitoring: "true" }
      ports: [{ port: 7410 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: api
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: api }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 7400 }, { port: 7402 }]
