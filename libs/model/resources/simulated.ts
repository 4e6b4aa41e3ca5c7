import type { Labels } from './selectors.ts';

/** Marks a node that speaks the protocol and runs nothing. */
export const SIMULATED_LABELS: Labels = { 'berth/simulated': 'true' };

export function isSimulated(labels: Labels | undefined): boolean {
  return labels?.['berth/simulated'] === 'true';
}
