# What placing pods needs, on top of observer-rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: berth-scheduler }
rules:
  # To learn what became of a bind that was not answered.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction]
    verbs: [create]
  # The PodScheduled condition, a claim's selected node, and the claim of a volume that already exists.
  - apiGroups: [""]
    resources: [pods/status, persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: berth-scheduler }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-scheduler }
subjects:
  - { kind: ServiceAccount, name: berth-scheduler, namespace: kube-system }
