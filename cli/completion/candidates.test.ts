import { expect, test } from 'vitest';
import { createProgram } from '../program.ts';
import { candidatesFor } from './candidates.ts';

const program = await createProgram();
const listNames = async (kind, namespace) => [`${namespace}-${kind.collection}`];

test.each([
  ['ro', ['rollout', 'rollback']],
  ['git-', []],
  ['node dr', ['drain']],
  ['get --all', ['--all-namespaces']],
  ['get dep', ['deployments']],
  ['get po ', ['default-pods']],
  ['get po one ', ['default-pods']],
  ['describe deploy/', ['deploy/default-deployments']],
  ['get -n ', ['default-namespaces']],
  ['get -n shop -l app=web svc ', ['shop-services']],
  ['-n shop logs ', ['shop-pods']],
  ['logs --namespace = shop ', ['shop-pods']],
  ['node cordon one ', ['default-nodes']],
  ['config get -a ', ['default-apps']],
  ['operation watch ', ['default-operations']],
  ['completion ', ['bash', 'zsh', 'fish']],
  ['apply -f ', []],
  ['why one ', []],
  ['exec one -- ls --h', []],
])('"berth %s" completes to %j', async (line, expected) => {
  expect(await candidatesFor(line.split(' '), { program, listNames })).toEqual(expected);
});
