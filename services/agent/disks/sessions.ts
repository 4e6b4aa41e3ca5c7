import { type DiskTask, DiskTask_Work as Work } from '../../../gen/berth/internal/v1/transfer_pb.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import type { Tunnel } from '../access/answer.ts';
import { type DiskContext, readyCopy } from './context.ts';
import { archiveOf, importDevice, importFolder } from './transfer/archive.ts';
import { streamOfSession } from './transfer/network/relay.ts';

/** Fails unless the sender says that it has sent everything. */
async function* wholeInput(tunnel: Tunnel): AsyncIterable<Uint8Array> {
  let bytes = 0;
  for await (const input of tunnel.input) {
    if (input.case === 'endOfInput') return void (bytes > 0 || refuse('there is nothing to import'));
    if (input.case !== 'stdin') continue;
    bytes += input.value.length;
    yield input.value;
  }
  throw new BerthError('Cancelled', 'the import was cut short');
}

/** Serves what api asks of a volume or a snapshot: a relayed transfer, an export, an import or its backups. */
export function serveDiskSession(context: DiskContext): (task: DiskTask, tunnel: Tunnel) => Promise<number> {
  const { copies } = context;

  /** Runs with the volume's lock held, so pods wait for the volume meanwhile. */
  async function exchange({ uid, work }: DiskTask, tunnel: Tunnel): Promise<void> {
    const record = readyCopy(context, uid);
    if (context.usersOf(uid).length > 0 && !context.wanted().snapshots.has(uid)) {
      refuse(`a pod is using it; stop that${work === Work.EXPORT ? ', or export a snapshot' : ''}`);
    }
    if (work === Work.IMPORT) context.leases.checkUsable(uid);
    const { path } = await copies.attach(record);
    const { signal } = tunnel;
    if (work === Work.EXPORT) {
      for await (const value of archiveOf(path, record.block, signal)) await tunnel.send({ case: 'stdout', value });
    } else if (work !== Work.IMPORT) throw new BerthError('Unimplemented', `the agent on ${context.node} is too old`);
    else if (record.move) refuse('it is being moved');
    else if (record.block) await importDevice(path, wholeInput(tunnel));
    else {
      const isOwnFileSystem = await copies.fileSystems.isMounted(record);
      await importFolder(path, wholeInput(tunnel), { signal, isOwnFileSystem });
    }
  }

  return async (task, tunnel) => {
    if (task.work === Work.IMPORT) await context.leases.untilUsable(task.uid);
    if (task.work === Work.PULL) await context.peers.acceptRelayed(streamOfSession(tunnel));
    else if (task.listBackups)
      await tunnel.send({ case: 'stdout', value: await context.backups.list(task.listBackups, tunnel.signal) });
    else await copies.withLock(task.uid, () => exchange(task, tunnel));
    return 0;
  };
}
