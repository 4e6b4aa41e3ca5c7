apiVersion: apps/v1
kind: Deployment
metadata:
  name: command-delivery
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: command-delivery }
  template:
    metadata:
      labels: { app.kubernetes.io/name: command-delivery }
    spec:
      containers:
        - name: berth
          args: [serve, command-delivery]
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 1Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: command-delivery
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: command-delivery }
