import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { sleep } from '../../libs/basics/async/wait.ts';
import { createKubeClient, type KubeClient } from '../../libs/client/kubernetes/client.ts';
import { freePort } from './ports.ts';
import { type Started, startProcess } from './processes.ts';
import { findOnPath, projectRoot } from './programs.ts';
import { startServer } from './servers.ts';

const READY_TRIES = 900;

export interface Manifest {
  readonly apiVersion?: string;
  readonly kind: string;
  readonly metadata: { readonly name: string; readonly namespace?: string; readonly [field: string]: unknown };
  readonly [field: string]: unknown;
}

/** A real control plane on loopback, with RBAC on. Its nodes are objects only: there are no kubelets. */
export interface Kubernetes {
  readonly admin: KubeClient;
  readonly port: number;
  readonly folder: string;
  /** Of the user that kubeadm gives kube-scheduler. */
  readonly schedulerToken: string;
  create(...manifests: Manifest[]): Promise<void>;
  /** Creates what is in one of the files in deploy/kubernetes. */
  install(file: string): Promise<void>;
  /** A token of a service account in kube-system. */
  tokenFor(account: string): Promise<string>;
  /** Writes a kubeconfig, by default an administrator's, and returns its path. */
  kubeconfig(user?: object, port?: number): Promise<string>;
  /** The real kube-scheduler, with its rate limit lifted. `config` is the rest of its configuration. */
  startScheduler(config?: object): Promise<Started>;
  /** The real controller that binds claims to volumes. */
  startVolumeBinder(): Promise<Started>;
  /** Every watch breaks, and the history that it would resume from is lost. */
  restartApiServer(): Promise<void>;
  close(): Promise<void>;
}

const NAMESPACED = ['Pod', 'PersistentVolumeClaim', 'PodDisruptionBudget'];

function collectionOf({ apiVersion = 'v1', kind, metadata }: Manifest): string {
  const namespace = metadata.namespace ?? (NAMESPACED.includes(kind) ? 'default' : undefined);
  const plural = kind.toLowerCase().replace(/s$/, 'se');
  return `/${apiVersion === 'v1' ? 'api' : 'apis'}/${apiVersion}${namespace ? `/namespaces/${namespace}` : ''}/${plural}s`;
}

function program(name: string): string {
  const path = findOnPath(name);
  if (path) return path;
  throw new Error(`${name} is not on PATH; .ci/suites/kubernetes.sh shows how to get it from conda-forge`);
}

export async function startKubernetes(): Promise<Kubernetes> {
  const apiServer = program('kube-apiserver');
  const folder = await mkdtemp(join(tmpdir(), 'berth-kube-'));
  const [etcd, port, token] = [await startServer('etcd'), await freePort(), randomUUID()];
  const schedulerToken = randomUUID();
  const children: Started[] = [];
  const run = (path: string, ...args: string[]): Started =>
    children[children.push(startProcess(path, args)) - 1] as Started;
  async function save(content: string | Buffer): Promise<string> {
    const path = join(folder, randomUUID());
    await writeFile(path, content);
    return path;
  }

  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const key = await save(privateKey.export({ type: 'sec1', format: 'pem' }));
  const flags = [
    `--etcd-servers=${etcd.url.replace('etcd:', 'http:')}`,
    '--bind-address=127.0.0.1',
    '--advertise-address=127.0.0.1',
    '--endpoint-reconciler-type=none',
    `--secure-port=${port}`,
    `--cert-dir=${folder}`,
    `--token-auth-file=${await save(`${token},admin,1,system:masters\n${schedulerToken},system:kube-scheduler,2\n`)}`,
    '--authorization-mode=RBAC',
    '--allow-privileged=true',
    `--service-account-key-file=${key}`,
    `--service-account-signing-key-file=${key}`,
    '--service-account-issuer=https://127.0.0.1',
    '--service-cluster-ip-range=10.96.0.0/16',
    '--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection',
  ];
  const server = `https://127.0.0.1:${port}`;
  const admin = createKubeClient({ cluster: { server, 'insecure-skip-tls-verify': true }, user: { token } });

  async function startApiServer(): Promise<Started> {
    const started = run(apiServer, ...flags);
    for (let tries = 0; tries < READY_TRIES && started.child.exitCode === null; tries++) {
      try {
        for await (const _ of admin.lines('/readyz', {}));
        await admin.call('GET', '/api/v1/namespaces/default');
        return started;
      } catch {
        await sleep(100);
      }
    }
    await close();
    throw new Error(`kube-apiserver did not get ready:\n${started.output().slice(-2000)}`);
  }

  async function close(): Promise<void> {
    admin.close();
    await Promise.all(children.map((child) => child.stop('SIGKILL')));
    await etcd.close();
    await rm(folder, { recursive: true, force: true });
  }

  let running = await startApiServer();
  const kubernetes: Kubernetes = {
    admin,
    port,
    folder,
    schedulerToken,
    close,
    async create(...manifests) {
      for (const body of manifests)
        await admin.call('POST', collectionOf(body), { body: { apiVersion: 'v1', ...body } });
    },
    async install(file) {
      const text = await readFile(join(projectRoot, 'deploy', 'kubernetes', file), 'utf8');
      await kubernetes.create(...parseAllDocuments(text).map((document) => document.toJS()));
    },
    async tokenFor(account) {
      const path = `/api/v1/namespaces/kube-system/serviceaccounts/${account}/token`;
      return (await admin.call<{ status: { token: string } }>('POST', path, { body: { spec: {} } })).status.token;
    },
    kubeconfig: (user = { token }, at = port) =>
      save(
        JSON.stringify({
          apiVersion: 'v1',
          kind: 'Config',
          'current-context': 'test',
          contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
          clusters: [
            {
              name: 'test',
              cluster: { server: `https://127.0.0.1:${at}`, 'certificate-authority': join(folder, 'apiserver.crt') },
            },
          ],
          users: [{ name: 'test', user }],
        }),
      ),
    async startScheduler(config = {}) {
      const whole = {
        apiVersion: 'kubescheduler.config.k8s.io/v1',
        kind: 'KubeSchedulerConfiguration',
        ...config,
        clientConnection: { kubeconfig: await kubernetes.kubeconfig(), qps: 50_000, burst: 50_000 },
        leaderElection: { leaderElect: false },
      };
      return run(program('kube-scheduler'), `--config=${await save(JSON.stringify(whole))}`, '--secure-port=0');
    },
    startVolumeBinder: async () =>
      run(
        program('kube-controller-manager'),
        `--kubeconfig=${await kubernetes.kubeconfig()}`,
        '--controllers=persistentvolume-binder-controller',
        '--leader-elect=false',
        '--secure-port=0',
        '--kube-api-qps=5000',
        '--kube-api-burst=5000',
        `--flex-volume-plugin-dir=${folder}/flex`,
      ),
    async restartApiServer() {
      await running.stop('SIGKILL');
      running = await startApiServer();
    },
  };
  return kubernetes;
}
