import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { numberOf } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';

import { planPruning, reasonNotToDeploy } from './release-policy.ts';

const MINUTE_MS = 60_000;

const release = (number: number, phase: string, spec = {}, status = {}) =>
  create(kinds.Release.schema, {
    metadata: { creationTimestamp: new Date(0).toISOString() },
    spec: { number, cause: 'git', autoDeploy: true, expireAfterMinutes: 20, source: { commit: `c${number}` }, ...spec },
    status: { phase, build: { slug: `s${number}` }, ...status },
  });

test.each([
  [undefined, release(2, 'Built'), [], 19],
  ['Expired', release(2, 'Built'), [], 21],
  ['AutoDeployOff', release(2, 'Built', { autoDeploy: false }), [], 0],
  ['Overtaken', release(2, 'Built'), [release(3, 'Building')], 0],
  [undefined, release(2, 'Built'), [release(3, 'Failed')], 0],
  ['AlreadyDeployed', release(2, 'Built', { source: { commit: 'c1' } }), [], 0],
  [undefined, release(2, 'Built', { autoDeploy: false }, { deployRequested: true }), [release(3, 'Built')], 99],
])('a built release is not deployed, as %s (%#)', (reason, built, newer, minutes) => {
  expect(reasonNotToDeploy(built, [...newer, built, release(1, 'Deployed')], minutes * MINUTE_MS)?.reason).toBe(reason);
});

test('pruning counts distinct builds, and spares the one that serves however old it is', () => {
  const history = [
    release(8, 'Failed'),
    release(7, 'Superseded', {}, { build: { slug: 's6' } }),
    release(6, 'Superseded'),
    release(5, 'Superseded'),
    release(4, 'Superseded'),
    release(3, 'Superseded', {}, { build: { slug: 's1' } }),
    release(2, 'Superseded'),
    release(1, 'Deployed'),
  ];
  const { removed, pruned } = planPruning(history, { releasesKept: 6, slugsKept: 2 });
  expect([removed.map(numberOf), pruned.map(numberOf)]).toEqual([[2], [8, 4]]);
});
