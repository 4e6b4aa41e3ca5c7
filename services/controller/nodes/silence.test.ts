import { expect, test } from 'vitest';
import { createSilenceMeter, inMassSilence } from './silence.ts';

test('silence is not counted while the listener is cut off or asleep, and an offer ends it', () => {
  const meter = createSilenceMeter(1_000);
  const silenceAt = (nowMs: number, { listening = true, receivedAtMs = 0 } = {}) => {
    meter.tick(nowMs, listening);
    return meter.silentMs('n1', receivedAtMs);
  };
  expect(silenceAt(50_000)).toBe(0);
  expect(silenceAt(51_000)).toBe(1_000);
  expect(silenceAt(52_000, { listening: false })).toBe(1_000);
  expect(silenceAt(86_400_000)).toBe(3_000);
  expect(silenceAt(86_401_000, { receivedAtMs: 86_400_500 })).toBe(0);
});

test('nodes are spared only when most of the fleet went quiet with them', () => {
  const spared = (since: object, readyNodes: number) => [
    ...inMassSilence(new Map(Object.entries(since)), { readyNodes, windowMs: 60 }),
  ];
  expect(spared({ a: 0 }, 1)).toEqual([]);
  expect(spared({ a: 0, b: 10 }, 1)).toEqual(['a', 'b']);
  expect(spared({ longDead: 0, a: 1_000 }, 1)).toEqual([]);
  expect(spared({ a: 0, b: 10, c: 20, later: 1_000 }, 1)).toEqual(['a', 'b', 'c']);
});
