# A front end and Redis, in containers. These are plain Kubernetes manifests: the front end finds Redis by its
# Service's name, on Redis's own port, on whichever node it runs. Needs Docker or Podman (docs/containers.md).
#
#   berth apply -f examples/guestbook.yaml --wait
#   curl -d 'hello' http://guestbook.localhost:7401
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  selector:
    matchLabels: { app: guestbook, tier: backend }
  template:
    metadata:
      labels: { app: guestbook, tier: backend }
    spec:
      containers:
        - name: redis
          image: redis:7-alpine
          args: [redis-server, --protected-mode, "no"]
          ports:
            - containerPort: 6379
          resources:
            requests: { cpu: 100m, memory: 64Mi }
          readinessProbe:
            tcpSocket: { port: 6379 }
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: { app: guestbook, tier: backend }
  ports:
    - port: 6379
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: frontend
spec:
  replicas: 2
  selector:
    matchLabels: { app: guestbook, tier: frontend }
  template:
    metadata:
      labels: { app: guestbook, tier: frontend }
    spec:
      containers:
        - name: frontend
          image: node:20-alpine
          command: [node, /app/server.js]
          ports:
            - name: http
              containerPort: 80
          resources:
            requests: { cpu: 100m, memory: 64Mi }
          readinessProbe:
            httpGet: { path: /healthz, port: http }
          securityContext:
            runAsUser: 1000
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: code
              mountPath: /app
      volumes:
        - name: code
          configMap: { name: frontend }
---
apiVersion: v1
kind: Service
metadata:
  name: guestbook
spec:
  type: NodePort
  selector: { app: guestbook, tier: frontend }
  ports:
    - port: 80
      targetPort: http
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: frontend
data:
  server.js: |
    const { createServer } = require('node:http');
    const { connect } = require('node:net');
    const { text } = require('node:stream/consumers');

    const bulk = (word) => `$${Buffer.byteLength(word)}\r\n${word}\r\n`;
    const redis = (...words) => text(connect(6379, 'redis').end(`*${words.length}\r\n${words.map(bulk).join('')}`));

    const server = createServer(async (request, response) => {
      response.setHeader('content-type', 'text/plain; charset=utf-8');
      if (request.url === '/healthz') return response.end('ok\n');
      try {
        if (request.method === 'POST') await redis('APPEND', 'book', `${await text(request)}\n`);
        const reply = await redis('GET', 'book');
        response.end(reply.slice(reply.indexOf('\n') + 1, -2));
      } catch (error) {
        response.writeHead(502).end(`cannot reach Redis: ${error.message}\n`);
      }
    }).listen(80);
    process.on('SIGTERM', () => server.close());
