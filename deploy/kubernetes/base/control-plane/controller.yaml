apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: controller }
  template:
    metadata:
      labels: { app.kubernetes.io/name: controller }
    spec:
      containers:
        - name: berth
          args: [serve, controller]
          resources:
            requests: { cpu: 50m, memory: 192Mi }
            limits: { memory: 2Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: controller }
