# Berth alone. Add the components for NATS and etcd, or name your own in the `settings` ConfigMap.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - control-plane
  - nodes
