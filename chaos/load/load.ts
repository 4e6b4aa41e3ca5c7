import { sleep } from '../../libs/basics/async/wait.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { parseObjects } from '../../libs/decisions/manifest/read.ts';
import { type AnyObject, type Kind, type ObjectOf, unwrap, wrap } from '../../libs/model/resources/kinds.ts';
import type { Random } from '../random.ts';
import type { Recorder } from '../recorder.ts';
import { attempt } from '../rig/wait.ts';

/** Short, so that a client whose server is frozen soon tries the other. */
export const CALL = { timeoutMs: 3_000 };

export interface Load {
  /** One for each replica of `api`. */
  readonly clients: readonly BerthClient[];
  readonly recorder: Recorder;
  readonly random: Random;
  readonly signal: AbortSignal;
}

export const toObject = (manifest: object): AnyObject => parseObjects(JSON.stringify(manifest))[0] as AnyObject;

export async function apply({ resources }: BerthClient, object: AnyObject): Promise<void> {
  const { problems } = await resources.apply({ resources: [wrap(object)] }, CALL);
  const refusal = problems.find(({ warning }) => !warning);
  if (refusal) throw new Error(`the load was refused: ${refusal.field}: ${refusal.message}`);
}

export async function get<Of extends Kind>({ resources }: BerthClient, kind: Of, name: string): Promise<ObjectOf<Of>> {
  return unwrap((await resources.get({ name: { kind: kind.name, name } }, CALL)).resource) as ObjectOf<Of>;
}

/** One page, which is the state at one moment. */
export async function list<Of extends Kind>({ resources }: BerthClient, kind: Of): Promise<ObjectOf<Of>[]> {
  return (await resources.list({ kind: kind.name, pageSize: 5_000 }, CALL)).resources.map(unwrap) as ObjectOf<Of>[];
}

/** Does `work` again and again, with any replica of `api`, until the load is stopped. */
export async function repeat(
  { clients, random, signal }: Load,
  meanPauseMs: number,
  work: (client: BerthClient) => Promise<unknown>,
): Promise<void> {
  while (!signal.aborted) {
    await attempt(work(random.pick(clients)));
    await sleep(random.below(2 * meanPauseMs), signal);
  }
}
