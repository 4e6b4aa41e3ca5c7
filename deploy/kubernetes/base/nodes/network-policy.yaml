apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agent
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    # Routers reach pods on other nodes at their host ports.
    - from:
        - podSelector: {}
    # Ingresses and node ports.
    - ports: [{ port: 7401 }, { port: 7443 }, { port: 30000, endPort: 32767 }]
    - from:
        - namespaceSelector:
            matchLabels: { berth/monitoring: "true" }
      ports: [{ port: 7410 }]
