apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: berth
resources:
  - namespace.yaml
  - api.yaml
  - storage.yaml
  - pod-source.yaml
  - scheduler-offer.yaml
  - storage-extender.yaml
  - controller.yaml
  - command-delivery.yaml
  - network-policy.yaml
labels:
  - pairs: { app.kubernetes.io/part-of: berth }
    includeTemplates: true
patches:
  - path: every-service.yaml
    target: { kind: Deployment }
configMapGenerator:
  - name: settings
    literals:
      - BERTH_HOST=0.0.0.0
      - BERTH_KEYS=/etc/berth/cluster.keys
      - BERTH_MONITOR_PORT=7410
