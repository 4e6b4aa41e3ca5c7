# Three replicas of a small append-only log, one a rack, each on a disk of its own.
#
#   berth up --nodes 4 --detach
#   for n in 1 2 3 4; do berth node label node-$n rack=r$n; done
#   berth apply -f examples/database.yaml --wait
#   berth volume list
#   berth node drain node-1 --plan
#   berth node drain node-1          # its replica moves to the free rack, with its data
#
# The claims use the default class, which works anywhere. docs/volumes.md shows a class for LVM.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: db }
spec:
  replicas: 3
  serviceName: db
  selector: { matchLabels: { app: db } }
  template:
    metadata: { labels: { app: db } }
    spec:
      constraints:
        - { attribute: rack, op: UNIQUE }
      containers:
        - name: db
          command:
            - node
            - -e
            - |
              const fs = require('node:fs');
              const log = fs.openSync('data/log', 'a');
              require('node:http').createServer(async (request, response) => {
                if (request.method !== 'POST') return fs.createReadStream('data/log').pipe(response);
                fs.writeSync(log, `${Buffer.concat(await request.toArray())}\n`);
                fs.fsyncSync(log);
                response.end('stored\n');
              }).listen(process.env.PORT);
          ports: [{ name: http, containerPort: 8080 }]
          readinessProbe: { tcpSocket: { port: http }, periodSeconds: 1 }
          resources: { requests: { cpu: 100m, memory: 64Mi } }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 256Mi } }
---
apiVersion: v1
kind: Service
metadata: { name: db }
spec:
  selector: { app: db }
  ports: [{ port: 80, targetPort: http }]
---
# A drain takes one replica at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: db }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: db } }
