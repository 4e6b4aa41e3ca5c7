apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler-offer
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: scheduler-offer }
  template:
    metadata:
      labels: { app.kubernetes.io/name: scheduler-offer }
    spec:
      containers:
        - name: berth
          args: [serve, scheduler-offer]
          resources:
            requests: { cpu: 50m, memory: 192Mi }
            limits: { memory: 2Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scheduler-offer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: scheduler-offer }
