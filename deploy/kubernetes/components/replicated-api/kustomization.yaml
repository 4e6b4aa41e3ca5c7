# Two replicas of api, which share their home. It needs a storage class with ReadWriteMany.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |-
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: { name: api, namespace: berth }
      spec:
        accessModes: [ReadWriteMany]
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: { name: api, namespace: berth }
      spec:
        replicas: 2
        strategy: { type: RollingUpdate }
        template:
          spec:
            containers:
              - name: berth
                env:
                  - { name: BERTH_DRAIN_DELAY, value: 5s }
