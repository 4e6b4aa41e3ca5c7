# What tenants get: berth apply -f examples/plans.yaml
apiVersion: berth/v1
kind: Plan
metadata: { name: small }
spec:
  default: true
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { cpu: 1, memory: 512Mi }
  hard: { pods: 10, memory: 4Gi, storage: 20Gi, apps: 5, addons: 3, services: 10, configmaps: 50, secrets: 50 }
  roles: [exec-allow, portforward-allow, addon-management]
---
apiVersion: berth/v1
kind: Plan
metadata: { name: large }
spec:
  resources:
    requests: { cpu: 500m, memory: 1Gi }
    limits: { cpu: 2, memory: 2Gi }
  hard: { pods: 50, memory: 32Gi, storage: 200Gi, apps: 20, addons: 10, services: 50, configmaps: 200, secrets: 200 }
  roles: [exec-allow, attach-allow, portforward-allow, autoscale-allow, addon-management]
---
apiVersion: berth/v1
kind: Plan
metadata: { name: disk-10 }
spec: { type: Storage, storage: 10Gi }
