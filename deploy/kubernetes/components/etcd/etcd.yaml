apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
  namespace: berth
spec:
  serviceName: etcd
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: etcd }
  template:
    metadata:
      labels: { app.kubernetes.io/name: etcd, app.kubernetes.io/part-of: berth }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: etcd }
      initContainers:
        # Stays, to renew the certificate. Only this container has the keys.
        - name: files
          image: berth:local
          restartPolicy: Always
          args:
            - provision
            - etcd
            - /run/etcd
            - --keys=/etc/berth/cluster.keys
            - --tls-name=$(POD_NAME).etcd.berth.svc
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          startupProbe:
            exec: { command: [test, -e, /run/etcd/tls.crt] }
            periodSeconds: 1
            failureThreshold: 120
          resources:
            requests: { cpu: 10m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /etc/berth, readOnly: true }
            - { name: files, mountPath: /run/etcd }
      containers:
        - name: etcd
          image: quay.io/coreos/etcd:v3.5.21
          command:
            - /usr/local/bin/etcd
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --initial-cluster=etcd-0=https://etcd-0.etcd.berth.svc:2380,etcd-1=https://etcd-1.etcd.berth.svc:2380,etcd-2=https://etcd-2.etcd.berth.svc:2380
            - --initial-advertise-peer-urls=https://$(POD_NAME).etcd.berth.svc:2380
            - --advertise-client-urls=https://$(POD_NAME).etcd.berth.svc:2379
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --cert-file=/run/etcd/tls.crt
            - --key-file=/run/etcd/tls.key
            - --trusted-ca-file=/run/etcd/ca.crt
            - --client-cert-auth
            - --peer-cert-file=/run/etcd/tls.crt
            - --peer-key-file=/run/etcd/tls.key
            - --peer-trusted-ca-file=/run/etcd/ca.crt
            - --peer-client-cert-auth
            - --peer-cert-allowed-cn=berth-etcd
            - --max-txn-ops=4096
            - --logger=zap
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: clients, containerPort: 2379 }
            - { name: peers, containerPort: 2380 }
            - { name: monitor, containerPort: 2381 }
          # No liveness probe: a member that waits for a quorum answers none, and a restart would not bring one.
          readinessProbe:
            httpGet: { path: "/health?exclude=NOSPACE", port: monitor }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: files, mountPath: /run/etcd, readOnly: true }
            - { name: data, mountPath: /var/lib/etcd }
      volumes:
        - name: keys
          secret: { secretName: keys, defaultMode: 0440 }
        - name: files
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: etcd
  namespace: berth
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: etcd }
  ports:
    - { name: clients, port: 2379 }
    - { name: peers, port: 2380 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
  namespace: berth
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: etcd }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: etcd
  namespace: berth
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: etcd }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: etcd }
      ports: [{ port: 2380 }]
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: storage }
      ports: [{ port: 2379 }]
    - from:
        - namespaceSelector:
            matchLabels: { berth/monitoring: "true" }
      ports: [{ port: 2381 }]
