import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PROCESS_LABEL } from '../../../../libs/model/apps/names.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { healthOfProcesses } from './app-health.ts';

function deployment([process, fate]: [string, string]) {
  const ready = Number(fate === 'up');
  const conditions = fate === 'crashing' ? [{ type: 'PodsHealthy', status: 'False', message: 'crashed' }] : [];
  return create(kinds.Deployment.schema, {
    spec: { replicas: Number(fate !== 'off'), selector: { matchLabels: { [PROCESS_LABEL]: process } } },
    status: { readyReplicas: ready, availableReplicas: ready, conditions },
  });
}

test.each([
  [{ web: 'up', worker: 'off' }, 'healthy Serving'],
  [{ web: 'starting', worker: 'up' }, 'healthy Starting'],
  [{ web: 'off' }, 'healthy Stopped'],
  [{ web: 'off', worker: 'up' }, 'healthy Running'],
  [{ web: 'crashing', worker: 'up' }, 'failed Failed web: 0 of 1 available; crashed'],
  [{ web: 'up', worker: 'crashing' }, 'degraded Degraded worker: 0 of 1 available; crashed'],
  [{ worker: 'crashing' }, 'failed Failed worker: 0 of 1 available; crashed'],
])('an app with %j is %s', (processes, expected) => {
  const { state, word, why } = healthOfProcesses(Object.entries(processes).map(deployment));
  expect(`${state} ${word} ${why}`.trim()).toBe(expected);
});
