import { type DiskTask, DiskTask_Work as Work } from '../../../gen/berth/internal/v1/transfer_pb.ts';
import { BerthError, refuse } from '../../../libs/errors/berth-error.ts';
import type { Line } from '../access/answer.ts';
import { archiveOf, unpackInto, writeDevice } from './archive.ts';
import type { DiskContext } from './context.ts';
import type { CopyRecord } from './records.ts';
import { missing } from './tools.ts';
import { answerQuestions } from './transfer/remote.ts';
import { openSource } from './transfer/source.ts';

/** Fails unless the sender says that it has sent everything. */
async function* wholeInput(line: Line): AsyncIterable<Uint8Array> {
  let bytes = 0;
  for await (const input of line.input) {
    if (input.case === 'endOfInput') return void (bytes > 0 || refuse('there is nothing to import'));
    if (input.case !== 'stdin') continue;
    bytes += input.value.length;
    yield input.value;
  }
  throw new BerthError('Cancelled', 'the import was cut short');
}

/** Serves what api asks of a volume or a snapshot: a pull by another node, an export or an import. */
export function serveDiskSession(context: DiskContext): (task: DiskTask, line: Line) => Promise<number> {
  const { copies } = context;
  const isInUse = (id: string): boolean => context.usersOf(id).length > 0 && !context.wanted().snapshots.has(id);

  function readyCopy(id: string): CopyRecord {
    const record = copies.records.get(id);
    return record?.stage === 'ready' ? record : missing(`its data is not on ${context.node}`);
  }

  async function pull(id: string, line: Line): Promise<void> {
    const { path } = await copies.inTurn(id, () => copies.attach(readyCopy(id)));
    await answerQuestions(line, (sealedBy) => {
      const { move, block } = readyCopy(id);
      if (sealedBy && (move !== sealedBy || isInUse(id))) refuse('the source is not sealed');
      return openSource(path, block, { changing: !sealedBy });
    });
  }

  /** Pods wait for the volume meanwhile, since this holds its turn. */
  async function exchange({ uid, work }: DiskTask, line: Line): Promise<void> {
    const record = readyCopy(uid);
    if (isInUse(uid)) refuse(`a pod is using it; stop that${work === Work.EXPORT ? ', or export a snapshot' : ''}`);
    const { path } = await copies.attach(record);
    if (work === Work.EXPORT) {
      for await (const value of archiveOf(path, record.block, line.signal)) await line.send({ case: 'stdout', value });
    } else if (work !== Work.IMPORT) throw new BerthError('Unimplemented', `the agent on ${context.node} is too old`);
    else if (record.move) refuse('it is being moved');
    else await (record.block ? writeDevice(path, wholeInput(line)) : unpackInto(path, wholeInput(line), line.signal));
  }

  return async (task, line) => {
    await (task.work === Work.PULL ? pull(task.uid, line) : copies.inTurn(task.uid, () => exchange(task, line)));
    return 0;
  };
}
