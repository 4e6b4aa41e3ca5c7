// Pods that answer with their own names, and every way in which the manual says that one reaches another.

import type { BerthClient } from '../../../libs/client/berth/client.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { startExec } from '../../../services/agent/access/access.fixture.ts';

export const IMAGE = 'localhost/redis:7';
export const TALKER_PORT = 8000;
/** The headless Service that gives each talker's pod a name. */
const PEERS = 'peers';

/** A StatefulSet of one pod, with a Service and an Ingress of the same name. */
export interface Talker {
  readonly name: string;
  readonly namespace: string;
  readonly node: string;
  readonly runtime: 'container' | 'process';
}

/** Shell commands, by what they try. */
export type Attempts = Record<string, string>;

export const podOf = ({ name }: Talker): string => `${name}-0`;
export const hostOf = ({ name }: Talker): string => `${name}.example.com`;
export const get = (address: string, host?: string): string =>
  `busybox wget -qO- ${host ? `--header 'Host: ${host}' ` : ''}http://${address}`;

export function peersOf(namespace: string): object {
  const spec = { clusterIP: 'None', selector: { role: 'talker' }, ports: [{ port: TALKER_PORT }] };
  return { apiVersion: 'v1', kind: 'Service', metadata: { name: PEERS, namespace }, spec };
}

export function serviceOf({ name, namespace }: Talker): object {
  const spec = { selector: { app: name }, ports: [{ port: 80, targetPort: TALKER_PORT }] };
  return { apiVersion: 'v1', kind: 'Service', metadata: { name, namespace }, spec };
}

export function ingressOf(talker: Talker): object {
  const { name, namespace } = talker;
  const paths = [{ path: '/', pathType: 'Prefix', backend: { service: { name, port: { number: 80 } } } }];
  const spec = { rules: [{ host: hostOf(talker), http: { paths } }] };
  return { apiVersion: 'networking.k8s.io/v1', kind: 'Ingress', metadata: { name, namespace }, spec };
}

/** It has the config of the app `store`, if its namespace has that app. */
export function setOf({ name, namespace, node, runtime }: Talker): object {
  const port = runtime === 'process' ? '$PORT' : TALKER_PORT;
  const container = {
    name: 'main',
    ...(runtime === 'container' && { image: IMAGE, workingDir: '/tmp' }),
    command: ['sh', '-c', `echo ${name} > index.html; exec busybox httpd -f -p ${port}`],
    ports: [{ containerPort: TALKER_PORT }],
    envFrom: [{ secretRef: { name: 'store-config', optional: true } }],
  };
  const nodeSelector = { 'kubernetes.io/hostname': node };
  const template = {
    metadata: { labels: { app: name, role: 'talker' } },
    spec: { nodeSelector, terminationGracePeriodSeconds: 0, containers: [container] },
  };
  const spec = { serviceName: PEERS, selector: { matchLabels: { app: name } }, template };
  return { apiVersion: 'apps/v1', kind: 'StatefulSet', metadata: { name, namespace }, spec };
}

/** For two talkers of one namespace. */
export async function waysTo(client: BerthClient, from: Talker, { name, namespace }: Talker): Promise<Attempts> {
  const routerPort = (await client.get(kinds.Service, name, namespace))?.spec?.ports[0].routerPort;
  const variable = `$${name.toUpperCase().replaceAll('-', '_')}_SERVICE`;
  return {
    variables: get(`${variable}_HOST:${variable}_PORT`),
    'router port': get(`127.0.0.1:${routerPort}`),
    ...(from.runtime === 'process'
      ? { '.localhost name': get('127.0.0.1:7401', `${name}.${namespace}.localhost`) }
      : { name: get(name), "pod's name": get(`${name}-0.${PEERS}:${TALKER_PORT}`) }),
  };
}

/** Makes the attempts side by side, in the talker's pod. Resolves to what each printed within the time. */
export async function attemptIn(client: BerthClient, from: Talker, attempts: Attempts, seconds = 5): Promise<Attempts> {
  const lines = Object.values(attempts).map(
    (command, index) => `echo "${index}=$(busybox timeout ${seconds} ${command} 2>/dev/null)" &`,
  );
  const command = ['sh', '-c', [...lines, 'wait'].join('\n')];
  const { stdout } = await startExec(client, podOf(from), command, { namespace: from.namespace }).done;
  const printed = Object.fromEntries(stdout.split('\n').map((line) => line.split('=')));
  return Object.fromEntries(Object.keys(attempts).map((what, index) => [what, printed[index]]));
}
