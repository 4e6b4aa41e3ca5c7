import { Duplex } from 'node:stream';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { createBlockReceiver } from './blocks/blocks.ts';
import { digestOfFiles } from './files/file-changes.ts';
import { createFileReceiver } from './files/files.ts';
import { rsyncProblem } from './files/rsync.ts';
import { PeerLink } from './network/link.ts';
import { noProgress, type PassOptions, type PassProgress, type PassReceiver } from './pass.ts';
import { PassSender } from './sender.ts';

const IDLE_TRIES = 10;
const IDLE_WAIT_MS = 50;

function streamPair(): [Duplex, Duplex] {
  const endFor = (other: () => Duplex): Duplex => {
    let onDrain: (() => void) | undefined;
    const end: Duplex = new Duplex({
      read: () => void other().emit('peer-read'),
      write(bytes, _encoding, done) {
        if (other().push(Buffer.from(bytes))) done();
        else onDrain = done;
      },
      final(done) {
        other().push(null);
        done();
      },
    });
    end.on('peer-read', () => {
      const resume = onDrain;
      onDrain = undefined;
      resume?.();
    });
    return end.once('close', () => other().destroy());
  };
  const pair: [Duplex, Duplex] = [endFor(() => pair[1]), endFor(() => pair[0])];
  return pair;
}

/** Makes passes from a folder, image or device on this node, with the same protocol as between nodes. */
export function copyLocally(from: string, receiver: PassReceiver): (options: PassOptions) => Promise<PassProgress> {
  const sender = new PassSender();
  const source = {
    offer: async () => ({}),
    check() {},
    folder: async () => from,
    flushToDevice: async () => ({ device: from }),
  };
  return async (options) => {
    const [near, far] = streamPair();
    const stop = (): void => void near.destroy();
    options.signal.throwIfAborted();
    options.signal.addEventListener('abort', stop);
    // The sender's failures reach the receiver over the link.
    sender.serve(new PeerLink(far), source).catch(() => {});
    const link = new PeerLink(near);
    try {
      await link.receive('offer');
      await receiver.pull(link, options);
      return options.progress;
    } finally {
      options.signal.removeEventListener('abort', stop);
      await sender.stop();
    }
  };
}

/** Nothing can freeze a plain folder or file. But if nothing changes during a pass, the copy is of one moment. */
export async function copyWhenIdle(from: string, to: string, block: boolean, signal: AbortSignal): Promise<void> {
  const problem = block ? '' : await rsyncProblem();
  if (problem) refuse(`a snapshot of a plain folder needs rsync: ${problem}`);
  // Device nodes are allowed, since the folder's content is on this node already.
  const options = { empty: true, takesDeviceNodes: true, source: { uid: 0, gid: 0 } };
  const pass = copyLocally(from, block ? createBlockReceiver(to, options) : createFileReceiver(to, options));
  const digest = async (): Promise<string> => (block ? '' : digestOfFiles({ folder: from, signal }));
  for (let tries = 0; tries < IDLE_TRIES; tries++) {
    const before = await digest();
    const { writes } = await pass({ signal, progress: noProgress() });
    if (block ? tries > 0 && writes === 0 : before === (await digest())) return;
    await sleep(IDLE_WAIT_MS, signal);
  }
  refuse('the volume keeps changing and cannot be frozen; stop its pod, or use a volume whose size is enforced');
}
