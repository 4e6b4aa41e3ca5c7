# Three etcd members, which admit only certificates from the cluster's authority.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - etcd.yaml
configMapGenerator:
  - name: settings
    namespace: berth
    behavior: merge
    literals:
      - BERTH_STORE=etcds://etcd-0.etcd.berth.svc:2379,etcd-1.etcd.berth.svc:2379,etcd-2.etcd.berth.svc:2379
