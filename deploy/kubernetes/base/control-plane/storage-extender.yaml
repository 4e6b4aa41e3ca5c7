apiVersion: apps/v1
kind: Deployment
metadata:
  name: storage-extender
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: storage-extender }
  template:
    metadata:
      labels: { app.kubernetes.io/name: storage-extender }
    spec:
      containers:
        - name: berth
          args: [serve, storage-extender]
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 1Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: storage-extender
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: storage-extender }
