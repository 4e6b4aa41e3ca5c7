import { createHash } from 'node:crypto';

/** Texts, kept as eight bytes each, so that a volume of millions of files costs its agent little memory. */
export class Fingerprints {
  #all = new BigUint64Array(1024);
  #length = 0;
  #isSorted = true;

  static of(text: string): bigint {
    // As text, since making a buffer for each digest is slower.
    return BigInt(`0x${createHash('sha256').update(text).digest('hex').slice(0, 16)}`);
  }

  add(fingerprint: bigint): void {
    if (this.#length === this.#all.length) {
      const larger = new BigUint64Array(2 * this.#length);
      larger.set(this.#all);
      this.#all = larger;
    }
    this.#all[this.#length++] = fingerprint;
    this.#isSorted = false;
  }

  /** How many times it was added. */
  count(fingerprint: bigint): number {
    if (!this.#isSorted) this.#all.subarray(0, this.#length).sort();
    this.#isSorted = true;
    return this.#countBelow(fingerprint + 1n) - this.#countBelow(fingerprint);
  }

  #countBelow(bound: bigint): number {
    let [low, high] = [0, this.#length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#all[middle] ?? 0n) < bound) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
