import { randomUUID } from 'node:crypto';
import {
  type BeginPass,
  BeginPass_Method as Method,
  type SourceOffer,
} from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { sizeOf } from '../drivers/block.ts';
import type { TrackedImage } from '../drivers/driver.ts';
import { BlockReader } from './blocks/block-reader.ts';
import { sendBlocks } from './blocks/blocks.ts';
import { changedSpans, extentsOf } from './blocks/extents.ts';
import { type FileVersion, findChangedFiles } from './files/file-changes.ts';
import { sendWithRsync } from './files/rsync.ts';
import type { PeerLink } from './network/link.ts';
import { type ChangeList, createPacer, sendChanges } from './pass.ts';

/** A volume or a snapshot, as one pass reads it. */
export interface PassSource {
  offer(): Promise<Partial<Omit<SourceOffer, '$typeName'>>>;
  /** Fails unless the source is still there, and sealed if the pass requires that. Called before and after the pass. */
  check(pass: BeginPass): void;
  folder(): Promise<string>;
  /** Flushes the source to its image or device, and returns that. A sealed source then stays unchanged. */
  flushToDevice(pass: BeginPass): Promise<{ device: string; tracked?: TrackedImage }>;
}

/** The source's side of one volume's passes. It remembers what the last one saw, so that the next can send less. */
export class PassSender {
  #files: FileVersion | undefined;
  #cloneVersion: string | undefined;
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
    const { device, tracked } = await source.flushToDevice(pass);
    const bytes = await sizeOf(device);
    const { file, ...changes } = tracked
      ? await this.#changedExtents(device, tracked, pass)
      : { file: device, version: '', unknown: true };
    await sendChanges(link, { ...changes, bytes });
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

  /** A pass reads a clone, which does not change while the pod writes on. A sealed image needs no clone. */
  async #changedExtents(
    image: string,
    tracked: TrackedImage,
    { since, empty, sealedBy }: BeginPass,
  ): Promise<Omit<ChangeList, 'bytes'> & { file: string }> {
    const isKnown = since === this.#cloneVersion;
    const before = isKnown ? await extentsOf(tracked.clone) : empty ? [] : undefined;
    let [file, version] = [image, isKnown ? since : ''];
    if (!sealedBy) {
      this.#cloneVersion = undefined;
      await tracked.renewClone();
      [file, version] = [tracked.clone, randomUUID()];
      this.#cloneVersion = version;
    }
    return { file, version, unknown: !before, spans: before && changedSpans(before, await extentsOf(file)) };
  }
}
