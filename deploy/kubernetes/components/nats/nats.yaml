apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
  namespace: berth
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: nats }
  template:
    metadata:
      labels: { app.kubernetes.io/name: nats, app.kubernetes.io/part-of: berth }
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
            matchLabels: { app.kubernetes.io/name: nats }
      initContainers:
        # Stays, to renew the certificate. Only this container has the keys.
        - name: files
          image: berth:local
          restartPolicy: Always
          args:
            - provision
            - nats
            - /run/nats
            - --keys=/etc/berth/cluster.keys
            - --tls-name=$(POD_NAME).nats.berth.svc
            - --host=0.0.0.0
            - --nats-peer=nats-0.nats.berth.svc,nats-1.nats.berth.svc,nats-2.nats.berth.svc
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          startupProbe:
            exec: { command: [test, -e, /run/nats/start.sh] }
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
            - { name: files, mountPath: /run/nats }
      containers:
        - name: nats
          image: docker.io/library/nats:2.10-alpine
          # Its peers check its certificate against the name that it gives them.
          command: [sh, /run/nats/start.sh, "--cluster_advertise=$(POD_NAME).nats.berth.svc:6222"]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: clients, containerPort: 4222 }
            - { name: peers, containerPort: 6222 }
          # The monitoring pages ask for no credential, so they are on loopback.
          livenessProbe:
            exec: { command: [wget, -qO, /dev/null, "http://127.0.0.1:8222/healthz"] }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            exec: { command: [wget, -qO, /dev/null, "http://127.0.0.1:8222/healthz"] }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: files, mountPath: /run/nats, readOnly: true }
      volumes:
        - name: keys
          secret: { secretName: keys, defaultMode: 0440 }
        - name: files
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: nats
  namespace: berth
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: nats }
  ports:
    - { name: clients, port: 4222 }
    - { name: peers, port: 6222 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nats
  namespace: berth
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: nats }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nats
  namespace: berth
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: nats }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: nats }
      ports: [{ port: 6222 }]
    # From anywhere, since a node may be on its machine's network. Each has to show a credential.
    - ports: [{ port: 4222 }]
