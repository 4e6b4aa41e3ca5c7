apiVersion: apps/v1
kind: Deployment
metadata:
  name: storage
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: storage }
  template:
    metadata:
      labels: { app.kubernetes.io/name: storage }
    spec:
      containers:
        - name: berth
          args: [serve, storage]
          resources:
            requests: { cpu: 50m, memory: 256Mi }
            limits: { memory: 4Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: storage
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: storage }
