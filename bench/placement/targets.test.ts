import { expect, test } from 'vitest';
import { compareWithTargets } from './targets.ts';

const at = (...rates: number[]) => rates.map((perSecond) => ({ perSecond }));
const verdicts = (runs) => compareWithTargets(runs).map(({ against, met }) => [against, met]);

test("medians are compared, and a target is met only at its ratio of the peer's", () => {
  expect(verdicts({ 'plain/berth': at(1, 5_000, 9_000), 'plain/kubernetes': at(200), 'plain/nomad': at(501) })).toEqual(
    [
      ["25× Kubernetes' 200", true],
      ["9.9× Nomad's 501", false],
    ],
  );
});

test('a target whose peer was not run is neither met nor missed', () => {
  expect(verdicts({ 'singles/berth': at(9_000) })).toEqual([['', undefined]]);
});

test("pods placed are held to the better of Kubernetes' strategies", () => {
  const runs = { 'openb/kubernetes': [{ placed: 10 }], 'openb-binpack/kubernetes': [{ placed: 12 }] };
  expect(verdicts({ ...runs, 'openb/berth': [{ placed: 11 }] })).toEqual([["Kubernetes' 10", false]]);
});
