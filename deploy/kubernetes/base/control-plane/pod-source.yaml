apiVersion: apps/v1
kind: Deployment
metadata:
  name: pod-source
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: pod-source }
  template:
    metadata:
      labels: { app.kubernetes.io/name: pod-source }
    spec:
      containers:
        - name: berth
          args: [serve, pod-source]
          resources:
            requests: { cpu: 50m, memory: 192Mi }
            limits: { memory: 2Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pod-source
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: pod-source }
