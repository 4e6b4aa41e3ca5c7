import type { Health } from '../../libs/model/health/health.ts';
import { Notice, Status, type Tone } from './indicators.tsx';
import { asSentence } from './states.tsx';

const TONES = { degraded: 'warn', failed: 'bad', unknown: 'warn' } as const;
const SETTLED = ['Ready', 'Running', 'Serving', 'Bound', 'Complete', 'Succeeded', 'Deployed'];
const AT_REST = [
  'Completed',
  'Built',
  'Superseded',
  'Cancelled',
  'Scheduled',
  'Stopped',
  'NotDeployed',
  'Terminating',
  'Released',
  'Available',
  'Wiping',
];
const HELD = ['Cordoned', 'Paused', 'Suspended', 'SchedulingGated'];

/** Green needs a healthy state as well as a settled status. */
export function toneOfHealth({ state, word }: Health): Tone {
  if (state !== 'healthy') return TONES[state];
  if (HELD.includes(word)) return 'warn';
  if (SETTLED.includes(word)) return 'good';
  return AT_REST.includes(word) ? 'idle' : 'busy';
}

/** With `isTask`, Running is shown as busy and not as good. */
export function HealthBadge({ of, isTask }: { of: Health; isTask?: boolean }) {
  const isAtWork = isTask && of.state === 'healthy' && of.word === 'Running';
  return <Status word={of.word} tone={isAtWork ? 'busy' : toneOfHealth(of)} />;
}

/** For a table's cell. */
export function HealthCell({ of }: { of: Health }) {
  return (
    <>
      <HealthBadge of={of} />
      <small>{of.why}</small>
    </>
  );
}

/** For the top of a page. Shown only when something is wrong. */
export function HealthNotice({ of }: { of: Health }) {
  return of.state === 'healthy' ? null : <Notice tone={toneOfHealth(of)}>{asSentence(of.why)}</Notice>;
}
