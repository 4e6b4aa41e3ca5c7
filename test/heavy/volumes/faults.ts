import { createRandom } from '../../../chaos/random.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import type { LoopDisk } from '../../support/loop-disk.ts';
import { FORMS, type Form } from './machine.ts';

export const SEED = Number(process.env.TEST_SEED ?? 8);
/** From a moment to several retries. */
const LENGTHS_MS = [5, 200, 1_500];

export interface Fault {
  readonly form: Form;
  readonly kind: 'fills' | 'fails';
  /** From the start of the phase. */
  readonly delayMs: number;
  readonly lengthMs: number;
}

/** One fault for each place. Kinds and forms take turns, so that every seed has them all. */
export function drawFaults<Place extends object>(purpose: string, places: readonly Place[]): (Place & Fault)[] {
  const random = createRandom(SEED, purpose);
  const forms = random.shuffled(Object.keys(FORMS) as Form[]);
  const kinds = random.shuffled(['fills', 'fails'] as const);
  return random.shuffled(places).map((place, index) => ({
    ...place,
    form: forms[index % forms.length],
    kind: kinds[index % kinds.length],
    delayMs: random.below(100),
    lengthMs: random.pick(LENGTHS_MS),
  }));
}

/** Runs `work` with the disk full or failing. */
export async function during<Result>(disk: LoopDisk, { kind }: Fault, work: () => Promise<Result>): Promise<Result> {
  const [begin, end] = kind === 'fills' ? [disk.fill, disk.free] : [disk.fail, disk.mend];
  begin();
  const result = await work();
  end();
  return result;
}

/** The fault ends early once Berth has noticed it, so that a retry finds a sound disk under a page cache that is wrong. */
export async function strike(disk: LoopDisk, fault: Fault, isNoticed = async () => false): Promise<void> {
  await sleep(fault.delayMs);
  await during(disk, fault, async () => {
    const untilMs = performance.now() + fault.lengthMs;
    do await sleep(5);
    while (performance.now() < untilMs && !(await isNoticed()));
  });
}
