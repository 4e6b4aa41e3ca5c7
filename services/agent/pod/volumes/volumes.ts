import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { chmod, lstat, mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import type { Volume } from '../../../../gen/berth/v1/pod_pb.ts';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { volumeFilesOf } from '../../../../libs/model/pods/volume-files.ts';
import { describeBytes, parseQuantity } from '../../../../libs/model/resources/quantity.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import { isPersistent } from '../../../../libs/model/volumes/claims.ts';
import type { AcquiredVolume, Disks } from '../../disks/disks.ts';
import { type Mount, runtimeNameOf, StartError } from '../../runtimes/runtime.ts';
import { type RootAccess, removeWritten } from '../../system/as-root.ts';
import { ignoring } from '../../system/catching.ts';
import type { NodeFacts } from '../config/downward.ts';
import type { PodConfig } from '../config/pod-config.ts';
import type { PodFailure, PodState } from '../pod-state.ts';
import { fsGroupOf } from './fs-group.ts';
import { prepareHostPath } from './host-path.ts';
import { filesOf, project } from './projection.ts';
import { bytesUsed, prepareNestedMounts, prepareSubPath } from './volume-contents.ts';

const SHARED_MEMORY = '/dev/shm';
const WHOLE_DEVICE = { readOnly: false, subPath: '', mountPropagation: '', device: true };

export const VOLUME_LIMITATIONS = existsSync(SHARED_MEMORY)
  ? []
  : [`An emptyDir with medium Memory is kept on disk: there is no ${SHARED_MEMORY}.`];

export interface VolumeManager {
  /** Makes a container's volumes ready, or fails with a StartError that says why not. */
  mountsFor(container: Container, config: PodConfig): Promise<Mount[]>;
  /** Brings the files of configMap, secret, downwardAPI and projected volumes up to date. */
  refresh(config: () => Promise<PodConfig>): Promise<void>;
  /** Set when an emptyDir has outgrown its sizeLimit. */
  overflow(): Promise<PodFailure | undefined>;
  /** Whether a volume that `container` has used was in memory, and went with a restart of the machine. */
  lostWorkOf(container: Container): boolean;
  /** Drops what is kept outside the pod's folder. */
  release(): Promise<void>;
}

const isProjected = (volume: Volume): boolean => volumeFilesOf(volume) !== undefined;

/** The names of the volumes with which a container has been started. */
function volumesUsedBy({ pod, containers }: PodState): string[] {
  return containersOf(pod.spec).flatMap(({ name, volumeMounts, volumeDevices }) => {
    const { attempt = 0, startedAtMs, result } = containers.get(name) ?? {};
    const hasRun = attempt > 0 || startedAtMs !== undefined || result !== undefined;
    return hasRun ? [...volumeMounts, ...volumeDevices].map((each) => each.name) : [];
  });
}

export function createVolumeManager(
  state: PodState,
  node: NodeFacts & RootAccess & { disks?: Disks },
  folder: string,
): VolumeManager {
  const onDisk = join(folder, 'volumes');
  const inMemory = join(SHARED_MEMORY, `berth-${createHash('sha256').update(folder).digest('hex').slice(0, 32)}`);
  const fsGroup = fsGroupOf(node, state.pod.spec);
  const usesMemory = (volume: Volume): boolean =>
    volume.emptyDir?.medium === 'Memory' && VOLUME_LIMITATIONS.length === 0;
  const pathOf = (volume: Volume): string => join(usesMemory(volume) ? inMemory : onDisk, volume.name);
  // Containers start side by side, and share volumes.
  const serially = createLimiter(1);
  /** The names of the volumes that mount a volume snapshot read-only. */
  const snapshots = new Set<string>();
  /** The names of the volumes that `fsGroup` has already been applied to. */
  const shared = new Set(volumesUsedBy(state));

  async function ensureMemoryFolder(): Promise<void> {
    await mkdir(inMemory, { mode: 0o700 }).catch(ignoring('EEXIST'));
    const stats = await lstat(inMemory);
    if (!stats.isDirectory() || stats.uid !== process.getuid?.()) throw new Error(`${inMemory} is someone else's`);
  }

  /** `fsGroup` is applied once for the whole pod, so a mode that an init container narrows stays narrow. */
  async function shareOnce({ name }: Volume, path: string, { isNew }: { isNew: boolean }): Promise<void> {
    if (fsGroup === undefined || (shared.has(name) && !isNew)) return;
    const trustsTop = state.pod.spec.securityContext?.fsGroupChangePolicy === 'OnRootMismatch';
    if (!trustsTop || !(await fsGroup.isShared(path))) await fsGroup.share(path, 'rw');
    shared.add(name);
  }

  async function prepare(volume: Volume, config: PodConfig): Promise<string> {
    if (volume.hostPath) return prepareHostPath(volume.hostPath);
    const path = pathOf(volume);
    const files = filesOf(volume, state.pod, node, config, state.network.address ?? node.address);
    if (usesMemory(volume)) await ensureMemoryFolder();
    const created = await mkdir(path, { recursive: true });
    if (files) await project(path, files, fsGroup);
    // Open to whichever user the pod runs as. The folders above keep everyone else out.
    else if (created) await chmod(path, 0o777);
    if (!files) await shareOnce(volume, path, { isNew: created !== undefined });
    return path;
  }

  async function acquire(volume: Volume, device: boolean): Promise<AcquiredVolume> {
    const given = await node.disks?.acquire(state.pod.metadata, volume);
    if (given === undefined) throw new Error('the agent is not running');
    if (given.block !== device) throw new Error(`list it under ${given.block ? 'volumeDevices' : 'volumeMounts'}`);
    if (given.readOnly) snapshots.add(volume.name);
    const readOnly = given.readOnly || (volume.persistentVolumeClaim?.readOnly ?? false);
    if (!readOnly) await shareOnce(volume, given.path, { isNew: false });
    return { ...given, readOnly };
  }

  async function mountsFor(container: Container, config: PodConfig): Promise<Mount[]> {
    const mounts: Mount[] = [];
    const wanted = [
      ...container.volumeMounts.map((mount) => ({ ...mount, device: false })),
      ...container.volumeDevices.map(({ name, devicePath }) => ({ name, mountPath: devicePath, ...WHOLE_DEVICE })),
    ];
    for (const { name, mountPath, readOnly, subPath, mountPropagation, device } of wanted) {
      try {
        const volume = state.pod.spec.volumes.find((each) => each.name === name);
        if (volume === undefined) throw new Error('the pod does not define it');
        if (device && !isPersistent(volume)) throw new Error('only a claim can be a device');
        const given = isPersistent(volume) ? await acquire(volume, device) : undefined;
        const hostPath = await prepareSubPath(node, given?.path ?? (await prepare(volume, config)), subPath);
        mounts.push({
          volume: name,
          hostPath,
          mountPath: join('/', mountPath),
          readOnly: readOnly || (given?.readOnly ?? isProjected(volume)),
          ...(device && { device }),
          ...(mountPropagation && { propagation: mountPropagation }),
        });
      } catch (cause) {
        const reason = cause instanceof StartError ? cause.reason : 'FailedMount';
        throw new StartError(reason, `volume "${name}": ${messageOf(cause)}`, { cause });
      }
    }
    if (runtimeNameOf(container) === 'container') await prepareNestedMounts(node, mounts, snapshots);
    return mounts;
  }

  return {
    mountsFor: (container, config) => serially(() => mountsFor(container, config)),
    async refresh(config) {
      const projected = state.pod.spec.volumes.filter((volume) => isProjected(volume) && existsSync(pathOf(volume)));
      if (projected.length === 0) return;
      const latest = await config();
      // One whose source has gone keeps its last files, and does not hold up the others.
      const results = await Promise.allSettled(projected.map((volume) => serially(() => prepare(volume, latest))));
      for (const result of results) if (result.status === 'rejected') throw result.reason;
    },
    async overflow() {
      for (const volume of state.pod.spec.volumes) {
        const limit = parseQuantity(volume.emptyDir?.sizeLimit || '0');
        if (limit === 0 || (await bytesUsed(node, pathOf(volume))) <= limit) continue;
        return { reason: 'Evicted', message: `emptyDir "${volume.name}" holds more than its ${describeBytes(limit)}` };
      }
      return undefined;
    },
    lostWorkOf: ({ volumeMounts }) =>
      state.pod.spec.volumes.some(
        (volume) =>
          usesMemory(volume) && volumeMounts.some(({ name }) => name === volume.name) && !existsSync(pathOf(volume)),
      ),
    release: async () => (state.pod.spec.volumes.some(usesMemory) ? removeWritten(node, inMemory) : undefined),
  };
}
