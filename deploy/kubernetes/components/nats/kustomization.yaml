# Three NATS servers in operator mode. They keep no state.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - nats.yaml
configMapGenerator:
  - name: settings
    namespace: berth
    behavior: merge
    literals:
      - BERTH_NATS=tls://nats-0.nats.berth.svc:4222,tls://nats-1.nats.berth.svc:4222,tls://nats-2.nats.berth.svc:4222
