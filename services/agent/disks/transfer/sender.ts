import {
  type BeginPass,
  BeginPass_Method as Method,
  type SourceOffer,
} from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { sizeOf } from '../drivers/block.ts';
import { BlockReader } from './blocks/block-reader.ts';
import { sendBlocks } from './blocks/requests.ts';
import type { ByteSpan } from './blocks/spans.ts';
import { type FileVersion, findChangedFiles } from './files/file-changes.ts';
import { sendWithRsync } from './files/rsync.ts';
import type { PeerLink } from './network/link.ts';
import { type ChangeList, createPacer, sendChanges } from './pass.ts';

/** A clone that has just been made equal to its image, which changed its stamp from `since`. */
interface PassCapture {
  readonly clone: string;
  readonly since: string;
  readonly stamp: string;
  readonly changed: ByteSpan[] | undefined;
  dataSpans(): Promise<ByteSpan[]>;
}

/** A volume or a snapshot, as one pass reads it. */
export interface PassSource {
  offer(): Promise<Partial<Omit<SourceOffer, '$typeName'>>>;
  /** Fails unless the source is still there, and sealed if the pass requires that. Called before and after the pass. */
  check(pass: BeginPass): void;
  folder(): Promise<string>;
  /** Flushes the source to its image or device, and captures it if it has a clone. A sealed one then stays unchanged. */
  flushToDevice(pass: BeginPass): Promise<{ device: string; captured?: PassCapture }>;
}

/** The source's side of one volume's passes. It remembers what the last one saw, so that the next can send less. */
export class PassSender {
  #files: FileVersion | undefined;
  #serving: { link: PeerLink; done: Promise<unknown> } | undefined;

  /** A new connection takes over from the last, whose other end may have died unnoticed. */
  serve(link: PeerLink, source: PassSource): Promise<void> {
    const earlier = this.stop();
    const done = earlier.then(() => this.#servePass(link, source));
    this.#serving = { link, done: done.catch(() => {}) };
    return done;
  }

  /** Resolves once nothing of the volume is open. */
  async stop(): Promise<void> {
    this.#serving?.link.stream.destroy();
    await this.#serving?.done;
  }

  async #servePass(link: PeerLink, source: PassSource): Promise<void> {
    const scope = createScope();
    link.stream.once('close', () => scope.abort());
    try {
      await link.send({ case: 'offer', value: await source.offer() });
      const { value: pass } = await link.receive('begin');
      source.check(pass);
      if (pass.method === Method.BLOCKS) await this.#sendBlocks(link, source, pass, scope.signal);
      else {
        if (pass.method === Method.FILES) await this.#sendFiles(link, source, pass, scope.signal);
        await link.receive('finish');
      }
      source.check(pass);
      await link.send({ case: 'end', value: true });
      link.close();
    } catch (error) {
      await link.fail(error);
      throw error;
    } finally {
      scope.abort();
    }
  }

  async #sendFiles(link: PeerLink, source: PassSource, pass: BeginPass, signal: AbortSignal): Promise<void> {
    const options = { folder: await source.folder(), signal };
    const before = this.#files?.version === pass.since ? this.#files : undefined;
    const { sealedBy, listsReadOnly } = pass;
    const { changes, now } = await findChangedFiles(before, { ...options, changing: !sealedBy, listsReadOnly });
    this.#files = now;
    await sendChanges(link, changes);
    await sendWithRsync(link, options, createPacer(pass.bytesPerSecond, signal));
  }

  async #sendBlocks(link: PeerLink, source: PassSource, pass: BeginPass, signal: AbortSignal): Promise<void> {
    const pace = createPacer(pass.bytesPerSecond, signal);
    const { device, captured } = await source.flushToDevice(pass);
    const file = captured?.clone ?? device;
    const changes = captured ? await changesOf(captured, pass) : { version: '', unknown: true };
    await sendChanges(link, { ...changes, bytes: await sizeOf(file) });
    const reader = await BlockReader.open(file);
    try {
      for (let frame = await link.receive('read', 'finish'); frame.case === 'read'; ) {
        await sendBlocks(link, reader, frame.value, pace);
        frame = await link.receive('read', 'finish');
      }
    } finally {
      await reader.close();
    }
  }
}

/** A pass reads the clone, which does not change while the pod writes on. */
async function changesOf(captured: PassCapture, { since, empty }: BeginPass): Promise<Omit<ChangeList, 'bytes'>> {
  const spans = since === captured.since ? captured.changed : empty ? await captured.dataSpans() : undefined;
  return { version: captured.stamp, unknown: !spans, spans };
}
