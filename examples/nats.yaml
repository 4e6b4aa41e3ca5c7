# Three NATS servers with JetStream. These are plain Kubernetes manifests: each server listens at its pod's address, and
# finds the others by their DNS names. Needs Docker or Podman, and the pod network.
#
#   berth apply -f examples/nats.yaml --wait
#   berth exec nats-0 -- sh -c 'wget -qO- $POD_IP:8222/routez'
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  replicas: 3
  serviceName: nats
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: nats }
  template:
    metadata:
      labels: { app: nats }
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: nats }
      containers:
        - name: nats
          image: nats:2.10-alpine
          command:
            - nats-server
            - -a
            - $(POD_IP)
            - --name=$(POD_NAME)
            - --http_port=8222
            - --cluster_name=nats
            - --cluster=nats://$(POD_IP):6222
            - --routes=nats://nats-0.nats:6222,nats://nats-1.nats:6222,nats://nats-2.nats:6222
            - --jetstream
            - --store_dir=/data
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: client, containerPort: 4222 }
            - { name: cluster, containerPort: 6222 }
            - { name: monitor, containerPort: 8222 }
          readinessProbe:
            httpGet: { path: /healthz, port: monitor }
            periodSeconds: 1
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  clusterIP: None
  # No server is ready until it has found the others.
  publishNotReadyAddresses: true
  selector: { app: nats }
  ports:
    - { name: client, port: 4222 }
    - { name: cluster, port: 6222 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: nats }
