import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type RequestListener, type RequestOptions, request } from 'node:http';
import type { AddressInfo, Server, Socket } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { create, type MessageInitShape } from '@bufbuild/protobuf';
import { expect, onTestFinished } from 'vitest';
import { StoredPodSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { SecretSchema } from '../../gen/berth/v1/config_pb.ts';
import { IngressSchema, type IngressSpecSchema, ServiceSchema } from '../../gen/berth/v1/network_pb.ts';
import { NetworkSchema } from '../../gen/berth/v1/pod_network_pb.ts';
import { PodStatusSchema } from '../../gen/berth/v1/pod_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { resolveSettings } from '../../libs/basics/process/settings.ts';
import { putPod } from '../../libs/model/pods/pod-operations.ts';
import { PODS, statusKey } from '../../libs/model/pods/pod-record.ts';
import { newMetadata } from '../../libs/model/resources/metadata.ts';
import { putObject } from '../../libs/model/resources/object-operations.ts';
import { put, remove } from '../../libs/transport/store/operations.ts';
import { closing, settingsWith, startTestServices, temporaryFolder } from '../../test/support/services.ts';
import { start as startApi } from '../api/main.ts';
import { settings as apiSettings } from '../api/settings.ts';
import { start as startControllerService } from '../controller/main.ts';
import { settings as controllerSettings } from '../controller/settings.ts';
import { start } from './main.ts';
import { settings } from './settings.ts';

/** Stands where a pod's process would. `kill` drops its connections as a killed process does. */
export async function listening(server: Server) {
  const sockets = new Set<Socket>();
  server.on('connection', (socket) => sockets.add(socket));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const kill = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(kill);
  return { port: (server.address() as AddressInfo).port, server, kill };
}

export const httpPod = (listener: RequestListener) => listening(createServer(listener));
export const podSaying = (answer: string) => httpPod((_request, response) => response.end(answer));
export const backend = (name: string, number = 80) => ({ service: { name, port: { number } } });

export async function selfSigned(host: string) {
  const folder = await temporaryFolder();
  const key = '-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key';
  const args = `req -x509 ${key} -out crt -subj /CN=test -addext subjectAltName=DNS:${host}`.split(' ');
  execFileSync('openssl', args, { cwd: folder, stdio: 'pipe' });
  return { 'tls.crt': readFileSync(join(folder, 'crt')), 'tls.key': readFileSync(join(folder, 'key')) };
}

/** Real storage, the controller, api and a router. Tests write the store as the other services would. */
export async function startNetwork() {
  const { context, store } = await startTestServices();
  const overwrite = (object) => store.write([{ ...putObject(object), ifRevision: undefined }]);
  const metadata = (name: string) => newMetadata({ namespace: 'default', name });

  async function startController() {
    const running = closing(await startControllerService(context, settingsWith(controllerSettings)));
    await running.ready();
    return running;
  }

  const controller = await startController();
  const api = closing(await startApi(context, resolveSettings(apiSettings, { port: '0' })));
  await api.ready();
  const apiAddress = api.address;
  const token = readFileSync(homeFiles.adminToken(context.home), 'utf8').trim();

  async function startRouter(flags = {}) {
    const values = settingsWith(settings, { httpPort: '0', httpsPort: '0', ...flags });
    const router = closing(await start({ ...context, apiAddress, token }, values));
    await router.ready();
    const port = Number(router.httpAddress.split(':').at(-1));
    const open = (host: string, options: RequestOptions = {}) =>
      request({ host: '127.0.0.1', port, agent: false, ...options, headers: { host, ...options.headers } });
    async function fetch(host: string, options: RequestOptions & { body?: string } = {}) {
      const [response] = (await once(open(host, options).end(options.body), 'response')) as [IncomingMessage];
      return { status: response.statusCode, headers: response.headers, body: await text(response) };
    }
    return { ...router, port, open, fetch };
  }

  const router = await startRouter();
  const network = {
    context,
    store,
    api,
    apiAddress,
    token,
    controller,
    router,
    startController,
    startRouter,
    overwrite,
    service: (name: string, spec = {}, annotations = {}) =>
      overwrite(
        create(ServiceSchema, {
          metadata: { ...metadata(name), annotations },
          spec: { selector: { app: name }, ports: [{ port: 80 }], ...spec },
        }),
      ),
    podNetwork(serviceRange = '10.96.0.0/16', mode = 'Enabled') {
      const spec = { mode, podRange: '10.244.0.0/16', serviceRange, subnetPrefixLength: 24 };
      return overwrite(create(NetworkSchema, { metadata: newMetadata({ name: 'default' }), spec }));
    },
    ingress: (name: string, spec: MessageInitShape<typeof IngressSpecSchema>, annotations = {}) =>
      overwrite(create(IngressSchema, { metadata: { ...metadata(name), annotations }, spec })),
    secret: (name: string, data) => overwrite(create(SecretSchema, { metadata: metadata(name), data })),
    /** A ready pod, selected by the Service `app`. Resolves to the function that deletes it. */
    async pod(app: string, hostPort: number, containerPort = 80) {
      const name = `${app}-${randomUUID()}`;
      const status = toBinary(PodStatusSchema, {
        phase: 'Running',
        podIp: '127.0.0.1',
        conditions: [{ type: 'Ready', status: 'True' }],
        containerStatuses: [{ ports: [{ containerPort, hostPort }] }],
      });
      const stored = create(StoredPodSchema, { metadata: { ...metadata(name), labels: { app } } });
      await store.write([putPod(stored, 0n), put({ collection: PODS, key: statusKey(`default/${name}`) }, status)]);
      return () => store.write([remove({ collection: PODS, key: `default/${name}` })]);
    },
    /** Resolves once the router has heard of everything written so far. */
    async settled() {
      const name = `mark-${randomUUID()}`;
      await network.pod(name, (await podSaying('')).port);
      await network.service(name);
      await expect.poll(async () => (await router.fetch(`${name}.localhost`)).status).toBe(200);
    },
    /** A Service called "web" in front of pods on these ports. */
    async web(...pods: { port: number }[]) {
      await network.service('web');
      for (const { port } of pods) await network.pod('web', port);
      await network.settled();
    },
  };
  return network;
}
