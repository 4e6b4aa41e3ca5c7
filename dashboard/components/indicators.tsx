import type { ComponentChildren } from 'preact';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import { formatPercent } from '../format.ts';
import { useSeesCluster } from '../identity.ts';
import { linkTo } from '../location.ts';
import { sharedValue } from '../shared-value.ts';

export type Tone = 'good' | 'busy' | 'warn' | 'bad' | 'idle';

/** Any other status is a container's failure reason. */
function toneOf(word: string): Tone {
  if (['Running', 'Succeeded'].includes(word)) return 'good';
  if (['Draining', 'ContainerCreating', 'PodInitializing', 'Pulling'].includes(word)) return 'busy';
  if (['Pending', 'Waiting', 'Cordoned', 'Expired', 'OutcomeUnknown', 'Ignored'].includes(word)) return 'warn';
  return ['Completed', 'Cancelled', 'Skipped'].includes(word) ? 'idle' : 'bad';
}

/** A running task is shown as busy. Only one that has succeeded is shown as good. */
export const toneOfTask = (phase: string): Tone => (phase === 'Running' ? 'busy' : toneOf(phase));

export function Status({ word, tone = toneOf(word) }: { word: string; tone?: Tone }) {
  return <span class={`status ${tone}`}>{word}</span>;
}

interface BarProps {
  readonly label: string;
  readonly total: number;
  readonly parts: Partial<Record<Tone, number>>;
}

export function Bar({ label, total, parts }: BarProps) {
  return (
    <span class="bar" role="img" aria-label={label}>
      {Object.entries(parts).map(
        ([tone, amount]) =>
          amount > 0 && <i key={tone} class={tone} style={{ width: `${100 * Math.min(1, amount / total)}%` }} />,
      )}
    </span>
  );
}

export const NEARLY_FULL = 0.9;

export function Meter({ share }: { share: number }) {
  return (
    <Bar label={formatPercent(share)} total={1} parts={share >= NEARLY_FULL ? { warn: share } : { busy: share }} />
  );
}

/** Ticks every second, for ages and for health that depends on the time. */
export const nowMs = sharedValue(Date.now());
setInterval(() => nowMs.set(Date.now()), 1_000);

export function Age({ of, suffix = '' }: { of: string | undefined; suffix?: string }) {
  const now = nowMs.use();
  if (!of) return null;
  return (
    <time dateTime={of} title={new Date(of).toLocaleString()}>
      {formatDuration(now - Date.parse(of)) + suffix}
    </time>
  );
}

export function chipsOf(labels: Readonly<Record<string, string>>): ComponentChildren {
  const chips = Object.entries(labels).map(([key, value]) => (value ? `${key}=${value}` : key));
  if (chips.length === 0) return undefined;
  return (
    <span class="chips">
      {chips.sort().map((text) => (
        <code key={text}>{text}</code>
      ))}
    </span>
  );
}

export function NodeLink({ name }: { name: string | undefined }) {
  return useSeesCluster() && name ? <a href={linkTo('fleet', name)}>{name}</a> : name;
}

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }) {
  return <p class={`notice ${tone}`}>{children}</p>;
}
