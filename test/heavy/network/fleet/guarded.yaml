# The pod comes before its policy, and its first act is to dial what the policy forbids.
apiVersion: v1
kind: Pod
metadata: { name: guarded, labels: { app: guarded } }
spec:
  nodeSelector: { kubernetes.io/hostname: n3 }
  terminationGracePeriodSeconds: 0
  containers:
    - name: guarded
      image: localhost/busybox:1
      command:
        - sh
        - -c
        - |
          nc $POSTGRES_SERVICE_HOST 5432 -e true 2>/tmp/index.html
          exec httpd -f -h /tmp
      readinessProbe: { tcpSocket: { port: 80 }, periodSeconds: 1 }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: guarded }
spec:
  podSelector: { matchLabels: { app: guarded } }
  ingress:
    - from: [{ podSelector: { matchLabels: { app: client } } }]
  egress:
    - to: [{ podSelector: { matchLabels: { app: web } } }]
      ports: [{ port: http }]
