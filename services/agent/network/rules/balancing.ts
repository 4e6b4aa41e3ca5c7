// How a chain chooses among targets.

import { createHash } from 'node:crypto';
import { type Target, translateTo } from './frontends.ts';
import { type Protocol, REFUSE, setOf } from './syntax.ts';
import type { Fragment } from './table.ts';

/** More targets than this go in a map. Fewer get a rule each, since nft reads every map of the table for each commit. */
const RULES_MAX = 16;

const CLIENTS = 'affinity';
/** When the set is full, new clients are served without affinity. */
const CLIENTS_MAX = 262_144;
/** Kubernetes' limit. */
const AFFINITY_SECONDS_MAX = 86_400;

/** Each client, with 64 bits that stand for a Service's port and one of its targets. */
export const AFFINITY: Fragment = {
  sets: { [CLIENTS]: `type ipv4_addr . mark . mark; flags dynamic, timeout; size ${CLIENTS_MAX}` },
};

export interface Balancing {
  /** Names the Service's port. */
  readonly id: string;
  readonly protocol: Protocol;
  readonly affinitySeconds: number;
}

/** Gives each action an equal share of flows. `later` counts the choices that the following rules make. */
function inTurn(actions: readonly string[], later = 0): string[] {
  return actions.map((action, index) => {
    const left = actions.length + later - index;
    return left === 1 ? action : `numgen random mod ${left} 0 ${action}`;
  });
}

function atRandom(protocol: Protocol, targets: readonly Target[]): string[] {
  const rulesFor = (some: readonly Target[]): string[] => some.map((target) => translateTo(protocol, target));
  const mapped = targets.filter((target) => !target.isOnMachine);
  if (mapped.length <= RULES_MAX) return inTurn(rulesFor(targets));
  const choices = mapped.map(({ address, port }, index) => `${index} : ${address} . ${port}`);
  return [
    ...inTurn(rulesFor(targets.filter((target) => target.isOnMachine)), mapped.length),
    `meta l4proto ${protocol} dnat ip addr . port to numgen random mod ${mapped.length} map ${setOf(choices)}`,
  ];
}

/** nft takes no constant in a key, so each is written as an operation whose result is fixed. */
function affinityKey(id: string, { address, port }: Target): string {
  const digest = createHash('sha256').update(`${id} ${address} ${port}`).digest();
  const constants = [0, 4].map((offset) => `meta mark & 0 | ${digest.readUInt32BE(offset)}`);
  return ['ip saddr', ...constants].join(' . ');
}

function withAffinity({ id, protocol, affinitySeconds }: Balancing, targets: readonly Target[]): string[] {
  const seconds = Math.min(affinitySeconds, AFFINITY_SECONDS_MAX);
  const choices = targets.map((target) => {
    const key = affinityKey(id, target);
    return { key, take: `update @${CLIENTS} { ${key} timeout ${seconds}s } ${translateTo(protocol, target)}` };
  });
  return [...choices.map(({ key, take }) => `${key} @${CLIENTS} ${take}`), ...inTurn(choices.map(({ take }) => take))];
}

/** Rules that translate every flow to one of the targets, or refuse it if there is none. */
export function balance(balancing: Balancing, targets: readonly Target[]): string[] {
  if (targets.length === 0) return [REFUSE];
  const remembering = balancing.affinitySeconds > 0 ? withAffinity(balancing, targets) : [];
  return [...remembering, ...atRandom(balancing.protocol, targets)];
}
