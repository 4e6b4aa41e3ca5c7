import type { Condition } from '../../gen/berth/v1/meta_pb.ts';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import { escapeUnsafe, printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { addonNames } from '../../libs/model/apps/addon-types.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { findCondition, metaOf } from '../../libs/model/resources/metadata.ts';
import { deadlineIn, follow } from '../objects/follow.ts';
import type { NamespacedName } from '../objects/targets.ts';

const LOG_LINES = 5;
/** Waiting longer fixes none of these. */
const TERMINAL_REASONS = ['CrashLoopBackOff', 'ImagePullBackOff', 'NotConfined', 'AppNotFound', 'VariableTaken'];

async function logTail(client: BerthClient, { namespace, name }: NamespacedName): Promise<string> {
  const pieces: Uint8Array[] = [];
  try {
    for await (const piece of client.logs(addonNames.pod(name), { namespace, tailLines: LOG_LINES }))
      pieces.push(piece);
  } catch {
    // A pod that never ran has no log, and the condition's message says why.
  }
  return pieces.length > 0 ? `\n${escapeUnsafe(Buffer.concat(pieces).toString().trimEnd())}` : '';
}

/** Resolves once the condition holds for the add-on's latest spec, and reports what it waits for meanwhile. */
export async function waitForAddon(
  client: BerthClient,
  target: NamespacedName,
  type: 'Ready' | 'Linked',
  timeoutMs: number,
): Promise<void> {
  let last: Condition | undefined;
  for await (const changes of follow(client, kinds.Addon, { ...target, signal: deadlineIn(timeoutMs) })) {
    const { object: addon, removed } = changes.at(-1) ?? {};
    if (removed) throw new BerthError('NotFound', `add-on ${target.name} was deleted`);
    if (addon?.status === undefined || addon.status.observedGeneration !== metaOf(addon).generation) continue;
    const before = last;
    last = findCondition(addon.status.conditions, type);
    if (last?.status === 'True') return;
    if (TERMINAL_REASONS.includes(last?.reason ?? '')) break;
    if (last?.message && last.message !== before?.message) console.error(`waiting: ${printable(last.message)}`);
  }
  const cause = last?.message || `it did not get there in ${timeoutMs / 1000} s`;
  const log = type === 'Ready' ? await logTail(client, target) : '';
  refuse(`add-on ${target.name} is not ${type.toLowerCase()}: ${printable(cause)}${log}`);
}
