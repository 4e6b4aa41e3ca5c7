import { expect, test } from 'vitest';
import { admitted, object, problemsOf } from '../../manifest/manifest.fixture.ts';

const TRUE = { commands: [{ exec: ['true'] }] };
const operation = (step = {}, spec = {}) =>
  object('berth/v1', 'Operation', { spec: { nodeSelector: {}, steps: [{ ...TRUE, ...step }], ...spec } });

test('an operation gets its defaults, and a drain takes one node at a time', () => {
  expect(admitted(operation({ drain: {} })).spec).toMatchObject({
    timeoutSeconds: 5400,
    backoffLimit: 3,
    retryPolicy: 'Resume',
    steps: [{ name: 'step-1', timeoutSeconds: 600, expirySeconds: 600, waves: { size: '1', maxFailures: '0' } }],
  });
});

test.for([
  ['spec.steps[0].commands[0]: needs exactly one', operation({ commands: [{ exec: [] }] })],
  ['spec.steps[0].after[0]: needs exactly one', operation({ after: [{ exec: ['a'], script: 'b' }] })],
  ['spec.steps[0].commands[0].ssh: is not a field', operation({ commands: [{ ssh: 'a' }] })],
  ['spec.steps[0].commands[0].exec[1]: must not contain a NUL', operation({ commands: [{ exec: ['a', '\0'] }] })],
  ['spec.steps[0].commands: needs at least one', operation({ commands: [] })],
  ['spec.steps[0].name: ', operation({ name: '../up' })],
  ['spec.steps[0].action: must be', operation({ action: 'Remove' })],
  ['spec.steps[0].timeoutSeconds: must be from 1', operation({ timeoutSeconds: -1 })],
  ['spec.steps[0].waves.size: must be more than 0', operation({ waves: { size: '0%' } })],
  ['spec.steps[0].nodes[1]: "a" is used twice', operation({ nodes: ['a', 'a'] })],
  ['spec.steps[0]: takes', operation({ commands: [{ script: 'x'.repeat(200_000) }] })],
  ['spec.steps[1].name: "step-1" is used twice', operation({}, { steps: [TRUE, { ...TRUE, name: 'step-1' }] })],
  ['spec.steps: needs from 1 to 50', operation({}, { steps: [] })],
  ['spec: needs nodes or nodeSelector', operation({}, { nodeSelector: undefined })],
  ['spec: has nodes and nodeSelector', operation({}, { nodes: ['a'] })],
  ['spec.backoffLimit: must be 0', operation({}, { retryPolicy: 'Never', backoffLimit: 1 })],
] as const)('refused: %s', ([problem, manifest]) => {
  expect(problemsOf(manifest)[0]).toContain(problem);
});

test('the work of a stored operation cannot change, but how long it is kept can', () => {
  expect(problemsOf(operation({ retries: 1 }), operation())).toEqual([expect.stringContaining('runs once')]);
  expect(problemsOf(operation({}, { ttlSecondsAfterFinished: 5 }), operation())).toEqual([]);
});
