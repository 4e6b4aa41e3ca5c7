# An agent and a router. As it stands it runs host processes inside its own container: see components/host-access.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: agent }
  template:
    metadata:
      labels: { app.kubernetes.io/name: agent }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pod's first process then reaps what host processes leave behind.
      shareProcessNamespace: true
      nodeSelector: { kubernetes.io/os: linux }
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # The kubelet makes the folder for root.
        - name: own-home
          image: berth:local
          command: [chown, "1000:1000", /var/lib/berth]
          resources:
            requests: { cpu: 10m, memory: 16Mi }
            limits: { memory: 64Mi }
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [CHOWN] }
          volumeMounts:
            - { name: home, mountPath: /var/lib/berth }
      containers:
        - name: berth
          image: berth:local
          args: [agent, --join-file=/etc/berth/token]
          env:
            - { name: BERTH_HOST, value: 0.0.0.0 }
            - { name: BERTH_MONITOR_PORT, value: "7410" }
            - { name: BERTH_DRAIN_DELAY, value: 5s }
            - name: BERTH_NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: BERTH_ADVERTISE
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            # What the node offers. Keep it within the limits below, less 256Mi for the agent.
            - { name: BERTH_NODE_CPU, value: "2" }
            - { name: BERTH_NODE_MEMORY, value: 1792Mi }
          ports:
            - { name: http, containerPort: 7401 }
            - { name: https, containerPort: 7443 }
            - { name: monitor, containerPort: 7410 }
          startupProbe:
            httpGet: { path: /healthz, port: monitor }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: monitor }
            timeoutSeconds: 5
            failureThreshold: 6
          # Not /readyz: a router that is cut off from the servers should go on getting traffic.
          readinessProbe:
            tcpSocket: { port: http }
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: home, mountPath: /var/lib/berth }
            - { name: join, mountPath: /etc/berth, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        # The node's credential, pods and volumes, which must outlast this pod.
        - name: home
          hostPath: { path: /var/lib/berth, type: DirectoryOrCreate }
        - name: join
          secret: { secretName: join }
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: router
spec:
  selector: { app.kubernetes.io/name: agent }
  ports:
    - { name: http, port: 7401, targetPort: http }
    - { name: https, port: 7443, targetPort: https }
