# A small shop: three web replicas behind a Service, and a worker that places orders through it.
# The containers have a command and no image, so they run as host processes and need only Node.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  greeting: Welcome to the shop
  web.mjs: |
    import { createServer } from 'node:http';

    const { GREETING, ORDER_KEY, POD_IP, POD_NAME, PORT } = process.env;
    let orders = 0;

    const server = createServer((request, response) => {
      if (request.url !== '/orders') return response.end(`${GREETING}, from ${POD_NAME} (process ${process.pid}).\n`);
      if (request.headers.authorization !== `Bearer ${ORDER_KEY}`) return response.writeHead(401).end('Wrong key.\n');
      response.end(`Order ${++orders} taken by ${POD_NAME}.\n`);
    });
    server.listen(PORT, POD_IP, () => console.log(`Listening on port ${PORT}.`));
    process.on('SIGTERM', () => server.close());
  worker.mjs: |
    const { ORDER_KEY, WEB_SERVICE_HOST, WEB_SERVICE_PORT } = process.env;

    setInterval(async () => {
      try {
        const order = { method: 'POST', headers: { authorization: `Bearer ${ORDER_KEY}` } };
        const response = await fetch(`http://${WEB_SERVICE_HOST}:${WEB_SERVICE_PORT}/orders`, order);
        console.log((await response.text()).trim());
      } catch (error) {
        console.log(`The shop did not answer: ${error.message}`);
      }
    }, 2000);
---
apiVersion: v1
kind: Secret
metadata:
  name: shop
stringData:
  order-key: only-an-example
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: NodePort # So that it also answers from outside the router's machine, or container.
  selector: { app: web }
  ports:
    - port: 80
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: { app: web }
  template:
    metadata:
      labels: { app: web }
    spec:
      containers:
        - name: web
          command: [node, code/web.mjs]
          ports:
            - { name: http, containerPort: 8080 }
          env:
            - name: GREETING
              valueFrom:
                configMapKeyRef: { name: shop, key: greeting }
            - name: ORDER_KEY
              valueFrom:
                secretKeyRef: { name: shop, key: order-key }
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          readinessProbe:
            httpGet: { path: /, port: http }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: code, mountPath: /code }
      volumes:
        - name: code
          configMap: { name: shop }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: { app: worker }
  template:
    metadata:
      labels: { app: worker }
    spec:
      containers:
        - name: worker
          command: [node, code/worker.mjs]
          env:
            - name: ORDER_KEY
              valueFrom:
                secretKeyRef: { name: shop, key: order-key }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
          volumeMounts:
            - { name: code, mountPath: /code }
      volumes:
        - name: code
          configMap: { name: shop }
