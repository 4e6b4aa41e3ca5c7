# A Redis Cluster of three masters and three replicas. These are plain Kubernetes manifests: each member announces its
# pod's address, and nothing declares the bus port, 16379. Needs Docker or Podman, and the pod network.
#
#   berth apply -f examples/redis-cluster.yaml --wait
#   berth exec redis-cluster-0 -- redis-cli -c set greeting hello
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis-cluster
spec:
  replicas: 6
  serviceName: redis-cluster
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: redis-cluster }
  template:
    metadata:
      labels: { app: redis-cluster }
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: redis-cluster }
      containers:
        - name: redis
          image: redis:7-alpine
          args:
            - redis-server
            - --cluster-enabled yes
            - --cluster-announce-ip $(POD_IP)
            - --dir /data
            - --appendonly yes
            - --repl-diskless-sync-delay 0
            - --protected-mode no
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          ports:
            - { name: redis, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: redis }
            periodSeconds: 1
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 256Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: redis-cluster
spec:
  clusterIP: None
  selector: { app: redis-cluster }
  ports:
    - { name: redis, port: 6379 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: redis-cluster
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: redis-cluster }
---
# Introduces the members to each other, once. They keep what they learn in their volumes.
apiVersion: batch/v1
kind: Job
metadata:
  name: create-redis-cluster
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: create
          image: redis:7-alpine
          command:
            - sh
            - -ec
            - |
              for index in 0 1 2 3 4 5; do
                member=redis-cluster-$index.redis-cluster
                until redis-cli -h $member ping; do sleep 1; done
                set -- "$@" $member:6379
              done
              redis-cli --cluster create "$@" --cluster-replicas 1 --cluster-yes
