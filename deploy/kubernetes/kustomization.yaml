# Berth with a NATS and an etcd of its own. See docs/deploy.md for the two Secrets that it waits for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
components:
  - components/nats
  - components/etcd
