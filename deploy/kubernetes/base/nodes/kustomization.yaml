apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: berth-nodes
resources:
  - namespace.yaml
  - agent.yaml
  - network-policy.yaml
labels:
  - pairs: { app.kubernetes.io/part-of: berth }
    includeTemplates: true
