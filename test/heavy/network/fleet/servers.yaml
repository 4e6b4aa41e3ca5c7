# Two servers on n2, and a pod for clients on n1.
apiVersion: v1
kind: Pod
metadata: { name: postgres, labels: { app: postgres } }
spec:
  nodeSelector: { kubernetes.io/hostname: n2 }
  terminationGracePeriodSeconds: 0
  containers:
    - name: postgres
      image: localhost/postgres:15
      command:
        - sh
        - -ec
        - |
          initdb --no-locale --no-sync --auth trust
          echo host all all all trust >>$PGDATA/pg_hba.conf
          exec postgres -h '*' -k /tmp -c dynamic_shared_memory_type=mmap
      env: [{ name: PGDATA, value: /tmp/data }]
      securityContext: { runAsUser: 999 }
      ports: [{ containerPort: 5432 }]
      readinessProbe: { tcpSocket: { port: 5432 }, periodSeconds: 1 }
---
apiVersion: v1
kind: Service
metadata: { name: postgres }
spec:
  selector: { app: postgres }
  ports: [{ port: 5432 }]
---
# Answers HTTP with the client's address, and echoes the datagrams of the first UDP client.
apiVersion: v1
kind: Pod
metadata: { name: web, labels: { app: web } }
spec:
  nodeSelector: { kubernetes.io/hostname: n2 }
  terminationGracePeriodSeconds: 0
  containers:
    - name: web
      image: localhost/tools:1
      command:
        - sh
        - -ec
        - |
          mkdir /tmp/cgi-bin
          printf '%s\n' '#!/bin/sh' 'printf "Content-Type: text/plain\r\n\r\n$REMOTE_ADDR"' >/tmp/cgi-bin/index.cgi
          chmod +x /tmp/cgi-bin/index.cgi
          socat UDP4-LISTEN:7007 PIPE &
          exec httpd -f -h /tmp -p 0.0.0.0:8080
      ports: [{ name: http, containerPort: 8080 }]
      readinessProbe: { tcpSocket: { port: http }, periodSeconds: 1 }
---
apiVersion: v1
kind: Service
metadata: { name: echo }
spec:
  selector: { app: web }
  ports: [{ protocol: UDP, port: 7, targetPort: 7007 }]
---
apiVersion: v1
kind: Service
metadata: { name: web }
spec:
  type: NodePort
  selector: { app: web }
  ports: [{ port: 80, targetPort: http, nodePort: 30080 }]
---
apiVersion: v1
kind: Service
metadata: { name: web-local }
spec:
  type: NodePort
  externalTrafficPolicy: Local
  selector: { app: web }
  ports: [{ port: 80, targetPort: http, nodePort: 30081 }]
---
# The tests run their clients in this pod.
apiVersion: v1
kind: Pod
metadata: { name: client, labels: { app: client } }
spec:
  nodeSelector: { kubernetes.io/hostname: n1 }
  terminationGracePeriodSeconds: 0
  containers:
    - { name: client, image: localhost/tools:1, command: [sleep, "3600"] }
