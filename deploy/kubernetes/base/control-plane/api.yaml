apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  # Its volume, which holds apps' slugs, goes to one machine at a time. See components/replicated-api.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: api }
  template:
    metadata:
      labels: { app.kubernetes.io/name: api }
    spec:
      containers:
        - name: berth
          args: [serve, api]
          env:
            - { name: BERTH_NODE_API, value: "api.berth.svc:7400" }
            - { name: BERTH_TLS_NAME, value: api.berth.svc }
          ports:
            - { name: grpc, containerPort: 7400 }
            - { name: https, containerPort: 7402 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: home, mountPath: /var/lib/berth }
      volumes:
        - name: home
          persistentVolumeClaim: { claimName: api }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: api
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: { app.kubernetes.io/name: api }
  ports:
    - { name: grpc, port: 7400, targetPort: grpc }
    - { name: https, port: 7402, targetPort: https }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: api
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: api }
