import { connect, createServer } from 'node:net';
import { afterAll, beforeAll, vi } from 'vitest';
import { inParallel } from '../../../libs/basics/async/in-parallel.ts';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { silentLogger } from '../../../libs/basics/process/logger.ts';
import { createWatcher } from '../../../libs/client/kubernetes/watcher.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import { type Kubernetes, startKubernetes } from '../../support/kubernetes.ts';
import { INVENTORY_DEFINITION, volumeOn } from '../../support/kubernetes-objects.ts';

export const SELECTED_NODE = 'volume.kubernetes.io/selected-node';
export const PODS = '/api/v1/namespaces/default/pods';
export const CLAIMS = '/api/v1/namespaces/default/persistentvolumeclaims';

export const range = (count: number) => Array.from({ length: count }, (_, index) => index);

/** One control plane for a file, with its pods and claims in memory. */
export function useKubernetes() {
  const scope = createScope();
  const watch = (path) => {
    const watcher = createWatcher({ client: rig.admin, log: silentLogger }, { path, read: (object) => object });
    void watcher.run(scope.signal);
    return watcher;
  };
  const helpers = {
    watch,
    signal: scope.signal,
    pods: undefined,
    claims: undefined,
    createAll: (manifests) => inParallel(manifests, { limit: 16 }, (each) => rig.create(...[each].flat())),
    pod: (name) => rig.pods.items.get(`default/${name}`),
    nodeOf: (name) => rig.pod(name)?.spec.nodeName,
    condition: (name) => rig.pod(name)?.status.conditions?.find(({ type }) => type === 'PodScheduled'),
    named: (prefix) => [...rig.pods.items.values()].filter(({ metadata }) => metadata.name.startsWith(prefix)),
    bound: (prefix) => rig.named(prefix).filter(({ spec }) => spec.nodeName),
    async defineInventories() {
      await rig.create(INVENTORY_DEFINITION);
      await vi.waitFor(() => rig.admin.call('GET', '/apis/csi.aliyun.com/v1alpha1/nodelocalstorages'), 30_000);
    },
  };
  const rig = helpers as Kubernetes & typeof helpers;
  beforeAll(async () => {
    Object.assign(rig, await startKubernetes());
    Object.assign(rig, { pods: watch('/api/v1/pods'), claims: watch('/api/v1/persistentvolumeclaims') });
  });
  afterAll(() => {
    scope.abort();
    return rig.close?.();
  });
  return rig;
}

/**
 * Plays a CSI provisioner for one class: makes a volume on each claim's selected node, from what `source` returns, or
 * on "full" takes the selection off, which is how a provisioner asks for another node.
 */
export function startProvisioner(rig, className: string, source: (claim, node: string) => Promise<object | 'full'>) {
  const made = new Set();
  async function handle(key) {
    const claim = rig.claims.items.get(key);
    const { name, namespace, uid, resourceVersion, annotations } = claim?.metadata ?? {};
    const host = annotations?.[SELECTED_NODE];
    if (!host || made.has(uid) || claim.spec.storageClassName !== className) return;
    const csi = await source(claim, host);
    if (csi === 'full') {
      const body = { metadata: { resourceVersion, annotations: { [SELECTED_NODE]: null } } };
      await rig.admin.call('PATCH', `${CLAIMS}/${name}`, { body }).catch((error) => {
        if (!hasCode(error, 'Aborted', 'NotFound')) throw error;
      });
      return;
    }
    const spec = {
      storageClassName: className,
      capacity: claim.spec.resources.requests,
      claimRef: { namespace, name, uid },
    };
    await rig.create(volumeOn(host, `pvc-${uid}`, { ...spec, csi: { volumeHandle: uid, ...csi } }));
    made.add(uid);
  }
  const queue = createTaskQueue({ workers: 8, handle: (key) => handle(key).catch(() => queue.addAfter(key, 200)) });
  rig.claims.onChange(queue.add);
  for (const key of rig.claims.items.keys()) queue.add(key);
  void queue.start(rig.signal);
}

/** A TCP relay to a port of this machine, which a test can cut. */
export async function startRelay(port: number) {
  const sockets = new Set();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(port, '127.0.0.1');
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from);
      from.on('error', () => {}).on('close', () => sockets.delete(from) && to.destroy());
      from.pipe(to);
    }
  });
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
  const cut = () => {
    isCut = true;
    for (const socket of sockets) socket.destroy();
  };
  return {
    port: server.address().port,
    cut,
    mend() {
      isCut = false;
    },
    close() {
      cut();
      server.close();
    },
  };
}
