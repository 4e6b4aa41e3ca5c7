# All that `berth cluster attach --observe` needs. It changes nothing, and reads no Secret or ConfigMap.
apiVersion: v1
kind: ServiceAccount
metadata: { name: berth-scheduler, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: berth-observer }
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers]
    verbs: [list, watch]
  # The cluster need not have these two groups.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotclasses]
    verbs: [list, watch]
  - apiGroups: [csi.aliyun.com]
    resources: [nodelocalstorages]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: berth-observer }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-observer }
subjects:
  - { kind: ServiceAccount, name: berth-scheduler, namespace: kube-system }
