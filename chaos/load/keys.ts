import { create } from '@bufbuild/protobuf';
import { ConfigMapSchema } from '../../gen/berth/v1/config_pb.ts';
import { BerthError, hasCode } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { FIRST_VALUE } from '../checks/linearizable.ts';
import type { KeyCall } from '../history.ts';
import { apply, get, type Load, repeat } from './load.ts';

const KEYS = ['key-a', 'key-b'];
const CLIENTS = 5;
const RECENT_ENTRIES = 30;

function configMap(name: string, value: string, resourceVersion = '') {
  return create(ConfigMapSchema, { metadata: { name, namespace: 'default', resourceVersion }, data: { value } });
}

export const firstKeys = KEYS.map((key) => configMap(key, FIRST_VALUE));

/** A few clients read, write and compare-and-set the same few ConfigMaps. */
export async function contendForKeys(load: Load): Promise<void> {
  const { recorder, random } = load;
  const lastRead = new Map<string, { value: string; version: string }>();
  let values = 0;

  async function read(client: BerthClient, key: string): Promise<void> {
    const startedMs = performance.now();
    const { data, metadata } = await get(client, kinds.ConfigMap, key);
    const value = data.value ?? '';
    recorder.record({ type: 'key-call', key, action: 'read', value, outcome: 'ok', startedMs });
    lastRead.set(key, { value, version: metadata?.resourceVersion ?? '' });
  }

  async function write(client: BerthClient, key: string, over?: { value: string; version: string }): Promise<void> {
    const value = `v${++values}`;
    const startedMs = performance.now();
    let outcome: KeyCall['outcome'] = 'ok';
    try {
      await apply(client, configMap(key, value, over?.version));
    } catch (error) {
      if (!(error instanceof BerthError)) throw error;
      outcome = error.code === 'Aborted' ? 'refused' : 'unknown';
    }
    const action = over ? 'compare-and-set' : 'write';
    recorder.record({ type: 'key-call', key, action, value, expected: over?.value, outcome, startedMs });
  }

  function call(client: BerthClient): Promise<void> {
    const key = random.pick(KEYS);
    const action = random.pick(['read', 'read', 'write', 'compare-and-set']);
    if (action === 'read') return read(client, key);
    return write(client, key, action === 'write' ? undefined : lastRead.get(key));
  }

  await Promise.all(Array.from({ length: CLIENTS }, () => repeat(load, 150, call)));
}

/** Creates objects that nothing overwrites, so that the loss of any one shows: soon if it is read back, else at the end. */
export function addEntries(load: Load): Promise<void> {
  const { recorder, random } = load;
  const acknowledged: string[] = [];
  let entries = 0;

  async function readBack(client: BerthClient, name: string): Promise<void> {
    try {
      await get(client, kinds.ConfigMap, name);
    } catch (error) {
      if (!hasCode(error, 'NotFound')) throw error;
      recorder.record({ type: 'entry-not-found', name });
    }
  }

  return repeat(load, 200, async (client) => {
    const name = `entry-${++entries}`;
    await apply(client, configMap(name, ''));
    recorder.record({ type: 'entry-acknowledged', name });
    acknowledged.push(name);
    await readBack(client, random.pick(acknowledged.slice(-RECENT_ENTRIES)));
  });
}
