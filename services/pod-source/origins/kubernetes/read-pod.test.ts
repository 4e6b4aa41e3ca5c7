import { expect, test } from 'vitest';
import { demandOf } from '../../../../libs/model/pods/demand.ts';
import { parseConstraints, trimPod, unsupportedFeatureOf } from './read-pod.ts';
import { createTemplates } from './templates.ts';

const NO_VOLUMES = { topologies: [], waiting: [], local: [], slots: {} };
const container = (requests, rest = {}) => ({ name: 'app', image: 'app', resources: { requests }, ...rest });
const pod = (name, spec, status = {}) => trimPod({ metadata: { name, namespace: 'default', uid: name }, spec, status });
const amountsOf = (each) => Object.fromEntries(demandOf(createTemplates().acquire(each, NO_VOLUMES, []).spec).amounts);

test('environments, commands and annotations are not kept', () => {
  const containers = [container({}, { env: [{ name: 'KEY', value: 'hunter2' }], args: ['hunter2'] })];
  const whole = { metadata: { name: 'p', annotations: { applied: 'hunter2' } }, spec: { containers } };
  expect(JSON.stringify(trimPod(whole))).not.toContain('hunter2');
});

test('pods that differ only in what placement does not read share a template, which goes with the last', () => {
  const [templates, changes] = [createTemplates(), []];
  const held = ['a', 'b'].map((name) => {
    const volumes = [{ name: `kube-api-access-${name}`, projected: {} }];
    return templates.acquire(
      pod(name, { containers: [container({ cpu: '1' })], volumes, nodeName: name }),
      NO_VOLUMES,
      changes,
    );
  });
  for (const template of held) templates.release(template, changes);
  expect(changes).toEqual([
    [held[0].key, expect.any(Uint8Array)],
    [held[0].key, undefined],
  ]);
});

test("a request for the whole pod replaces its containers', and a shrinking container holds what it had", () => {
  const containers = [container({ cpu: '1', memory: '100' })];
  expect(amountsOf(pod('p', { containers, resources: { requests: { cpu: '3' } }, overhead: { cpu: '250m' } }))).toEqual(
    { cpu: 3250, memory: 100, pods: 1 },
  );
  expect(amountsOf(pod('p', { containers }, { containerStatuses: [container({ cpu: '2', memory: '50' })] }))).toEqual({
    cpu: 2000,
    memory: 100,
    pods: 1,
  });
});

test('a disk named without a claim cannot be judged', () => {
  expect(unsupportedFeatureOf(pod('p', { containers: [], volumes: [{ name: 'v', rbd: { image: 'i' } }] }))).toContain(
    'rbd',
  );
});

test.each([
  ['constraints:\r\n- { attribute: rack, op: MAXPER, value: 2 }', undefined],
  ['[{ attribute: rack, op: MAXPER, valeu: 2 }]', '"valeu" is unknown'],
  ['[{ attribute: rack, op: MAXPER }]', '[0].value: MAXPER needs a whole number'],
  ['rack:UNIQUE', 'must be a list'],
  ['0', 'must be a list'],
  ['[', 'cannot be read'],
])('the constraints %j', (text, problem) => {
  expect(parseConstraints(text)).toEqual(
    problem
      ? { constraints: [], problem: expect.stringContaining(problem) }
      : { constraints: [expect.objectContaining({ op: 'MAXPER' })] },
  );
});
