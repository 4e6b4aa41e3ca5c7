import { refuse } from '../../basics/errors/berth-error.ts';
import { packageVersion } from '../../basics/process/version.ts';

const VERSION = /^(\d{1,6})\.(\d{1,6})\.\d{1,6}([-+][\w.+-]{1,64})?$/;

/** Two processes may work together if their versions have one major number and are at most one minor number apart. */
export function mayMix(one: string, other: string): boolean {
  const [first, second] = [VERSION.exec(one), VERSION.exec(other)];
  return first !== null && first[1] === second?.[1] && Math.abs(Number(first[2]) - Number(second?.[2])) <= 1;
}

interface Versioned {
  /** Such as "node n1". */
  readonly what: string;
  readonly version: string;
}

export function checkSkew(one: Versioned, other: Versioned): void {
  if (mayMix(one.version, other.version)) return;
  const runs = ({ what, version }: Versioned): string =>
    `${what} runs ${VERSION.test(version) ? `Berth ${version}` : 'an unknown version of Berth'}`;
  refuse(`${runs(one)} and ${runs(other)}; they may be at most one minor version apart, so upgrade one step at a time`);
}

/** A caller that gives no version is not an agent but a third-party program, and is not checked. */
export function checkNodeSkew(name: string, version: string): void {
  if (version !== '') checkSkew({ what: `node ${name}`, version }, { what: 'the server', version: packageVersion() });
}
