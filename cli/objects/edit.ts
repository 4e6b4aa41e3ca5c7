import { ApplyOutcome } from '../../gen/berth/v1/resource_service_pb.ts';
import { backoffMs, sleep } from '../../libs/basics/async/wait.ts';
import { hasCode } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import type { AnyObject, Kind, ObjectOf } from '../../libs/model/resources/kinds.ts';
import { fetchObject } from './targets.ts';

const ATTEMPTS_MAX = 20;
const RETRY = { firstMs: 10, maxMs: 500 };

/**
 * Reads an object, and applies what `edit` returns, or the object itself if `edit` changes it in place. If someone else
 * writes the object meanwhile, it is read and edited again.
 */
export async function editObject<Of extends Kind>(
  client: BerthClient,
  { kind, namespace, name }: { kind: Of; namespace: string; name: string },
  // biome-ignore lint/suspicious/noConfusingVoidType: an edit in place needs no return statement.
  edit: (object: ObjectOf<Of>) => AnyObject | void,
): Promise<{ changed: boolean; generation: number | undefined }> {
  for (let attempt = 1; ; attempt++) {
    const object = await fetchObject(client, kind, { name, namespace });
    try {
      const [result] = await client.apply([edit(object) ?? object]);
      return { changed: result?.outcome !== ApplyOutcome.UNCHANGED, generation: result?.generation };
    } catch (error) {
      if (!hasCode(error, 'Aborted') || attempt === ATTEMPTS_MAX) throw error;
      await sleep(Math.random() * backoffMs(attempt, RETRY));
    }
  }
}
