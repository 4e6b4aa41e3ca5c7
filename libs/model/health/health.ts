import type { Condition } from '../../../gen/berth/v1/meta_pb.ts';

/** From best to worst. */
export const HEALTH_STATES = ['healthy', 'unknown', 'degraded', 'failed'] as const;
export type HealthState = (typeof HEALTH_STATES)[number];

export interface Health {
  /**
   * - healthy: it does as it was asked, which may be to start, wait or rest, and no fault has been seen.
   * - unknown: whoever would know has not said.
   * - degraded: it falls short, but does some of its work or may yet do it.
   * - failed: it does none of its work.
   */
  readonly state: HealthState;
  /** For a STATUS column or a badge. */
  readonly word: string;
  /** Never empty unless it is healthy. */
  readonly why: string;
}

export const healthy = (word: string, why = ''): Health => ({ state: 'healthy', word, why });
export const unknown = (why: string, word = 'Unknown'): Health => ({ state: 'unknown', word, why });
export const degraded = (why: string, word = 'Degraded'): Health => ({ state: 'degraded', word, why });
export const failed = (why: string, word = 'Failed'): Health => ({ state: 'failed', word, why });

export const UNOBSERVED = unknown('the controller has not looked at it yet');

export function isWorse(health: Health, than: Health | undefined): boolean {
  return HEALTH_STATES.indexOf(health.state) > HEALTH_STATES.indexOf(than?.state ?? 'healthy');
}

/** The first of the worst. Undefined if all are healthy. */
export function worstOf(all: readonly (Health | undefined)[]): Health | undefined {
  return all.reduce((worst, each) => (each && isWorse(each, worst) ? each : worst), undefined);
}

/** Names the part that the cause is in: "pod web-0: …". */
export const inPart = (part: string, health: Health): Health => ({ ...health, why: `${part}: ${health.why}` });

/** The type of the condition in which a controller stores what cannot be told from an object's own fields. */
export const HEALTHY = 'Healthy';

const STATUSES = { healthy: 'True', unknown: 'Unknown', degraded: 'False', failed: 'False' } as const;

export function asCondition({ state, word, why }: Health, type = HEALTHY) {
  return { type, status: STATUSES[state], reason: state === 'degraded' ? 'Degraded' : word, message: why };
}

export function fromCondition({ status, reason, message }: Condition): Health {
  if (status === 'True') return healthy(reason, message);
  if (status === 'Unknown') return unknown(message, reason);
  return reason === 'Degraded' ? degraded(message) : failed(message, reason);
}
