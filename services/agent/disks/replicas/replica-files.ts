import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import type { CopyPlace, CopyRecord } from '../copies/records.ts';
import type { Clones } from '../drivers/clones.ts';
import { imageBytes } from '../drivers/image-files.ts';
import { type ByteSpan, bytesIn, merged } from '../transfer/blocks/spans.ts';
import { PeerError } from '../transfer/network/link.ts';
import { type CapturedChanges, Draft, without } from './draft.ts';
import type { WholeCopies, WholeCopy } from './whole-copies.ts';

/** To bring the clone level with the image, more than this is reflinked and not copied. */
const COPIED_MAX_BYTES = 128 * 1024 * 1024;

/**
 * One replica's image and clone. The image is never written to. A switch goes: sync the clone; commit its inode as the
 * whole copy; exchange the two files. Whatever cuts that short, `settle` finishes it before either file is used.
 */
export class ReplicaFiles {
  draft: Draft | undefined;
  /** No commit is in doubt, and the whole copy, if there is one, was the image when last looked for. */
  isSettled = false;
  readonly #clones: Clones;
  readonly #wholeCopies: WholeCopies;
  readonly #volume: string;
  readonly #id: string;
  /** Where the clone may differ from the image. Undefined for anywhere. */
  #differing: ByteSpan[] | undefined;
  /** The generation and the two inodes for which `draft` and `#differing` hold. */
  #basis = '';
  #isDistrusted = false;

  constructor(clones: Clones, wholeCopies: WholeCopies, { volume, id }: { volume: string; id: string }) {
    [this.#clones, this.#wholeCopies, this.#volume, this.#id] = [clones, wholeCopies, volume, id];
  }

  get whole(): WholeCopy | undefined {
    const whole = this.#wholeCopies.get(this.#volume);
    return whole?.id === this.#id ? whole : undefined;
  }

  /** Also finds out that the files are gone, or are not the ones that they were. */
  async settle(place: CopyRecord): Promise<{ image: string; clone: string }> {
    try {
      await this.#wholeCopies.settle(this.#volume);
      let inodes = await this.#clones.inodesOf(place);
      const { whole } = this;
      if (whole && (!this.isSettled || whole.inode !== inodes.image)) {
        await this.#clones.switchTo(place, whole.inode);
        inodes = await this.#clones.inodesOf(place);
      }
      // A draft may hold blocks of captures that only the former primary has a log of.
      const basis = [place.generation, ...[inodes.image, inodes.clone].sort()].join();
      if (basis !== this.#basis) this.forgetClone();
      [this.#basis, this.isSettled] = [basis, true];
      return inodes;
    } catch (error) {
      this.isSettled = false;
      throw error;
    }
  }

  /** The next draft starts from a reflink of the image. Without a whole copy, it starts by comparing what is there. */
  forgetClone(): void {
    [this.draft, this.#differing] = [undefined, undefined];
  }

  /** After a failed write or sync, nothing that was written to the clone is kept. */
  distrustClone(): void {
    this.forgetClone();
    this.#isDistrusted = true;
  }

  /** Leaves no draft if the whole copy needs nothing. */
  async take(place: CopyPlace, changes: CapturedChanges): Promise<void> {
    if (changes.bytes > imageBytes(place))
      throw new PeerError('Aborted', 'its primary copy has grown, and it has not yet');
    const { whole } = this;
    const isExact = changes.kind === 'exact';
    const spans = merged([...changes.spans, ...(whole?.scrub.damaged ?? [])]);
    if (!this.draft && whole && isExact && spans.length === 0) return;
    if (!this.draft && !whole && changes.kind !== 'unknown') refuse('it was sent changes to a copy that it lacks');
    const draft = this.draft ?? (await this.#newDraft(place, isExact ? spans : []));
    this.#differing = isExact && this.#differing ? merged([...this.#differing, ...spans]) : undefined;
    await draft.take({ ...changes, spans });
    this.draft = draft;
  }

  /** Makes the clone equal to the image, but perhaps not in spans that are about to be overwritten. */
  async levelClone(place: CopyPlace, overwritten: readonly ByteSpan[] = []): Promise<void> {
    const spans = this.#differing && without(this.#differing, overwritten);
    this.forgetClone();
    if (spans?.length !== 0)
      await this.#clones.resetClone(place, spans && bytesIn(spans) <= COPIED_MAX_BYTES ? spans : undefined);
    [this.#differing, this.#isDistrusted] = [[...overwritten], false];
  }

  /** Call it just before the commit that makes the draft the whole copy, and `settle` after. */
  beginSwitch(): void {
    [this.draft, this.isSettled] = [undefined, false];
  }

  async #newDraft(place: CopyPlace, overwritten: readonly ByteSpan[]): Promise<Draft> {
    if (this.whole || this.#isDistrusted) await this.levelClone(place, overwritten);
    return new Draft((await this.#clones.open(place)).clone);
  }
}
