import { create } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { DeploymentSchema, JobSchema, StatefulSetSchema } from '../../../gen/berth/v1/workload_pb.ts';
import { formatIndexes, parseIndexes } from './index-set.ts';
import { podMaker } from './new-pod.ts';
import { specTemplateOf, storedTemplateOf, templateHash } from './template.ts';

const metadata = { namespace: 'default', name: 'web', uid: '0123456789' };
const templateWith = (labels: Record<string, string>) => ({
  metadata: { labels },
  spec: { containers: [{ name: 'main', command: ['serve'] }] },
});
const deploymentWith = (labels: Record<string, string>, name = 'web') =>
  create(DeploymentSchema, { metadata: { ...metadata, name }, spec: { replicas: 2, template: templateWith(labels) } });

test("a template's hash follows its content, not the order of its maps, and is the same in every release", () => {
  const hash = templateHash(deploymentWith({ a: '1', b: '2' }));
  expect(templateHash(deploymentWith({ b: '2', a: '1' }))).toBe(hash);
  expect(templateHash(deploymentWith({ a: '2', b: '1' }))).not.toBe(hash);
  expect(hash).toBe('1c381cf5a4');
});

test('a stored revision, put back in the spec, is the same revision', () => {
  const set = create(StatefulSetSchema, { metadata, spec: { serviceName: 'db', template: templateWith({ a: '1' }) } });
  for (const workload of [set, deploymentWith({ a: '1' })]) {
    const template = specTemplateOf(storedTemplateOf(workload, 1));
    expect(templateHash({ ...workload, spec: { ...workload.spec, template } })).toBe(templateHash(workload));
  }
});

test("a pod's name is a host name, however long its workload's is", () => {
  const make = podMaker(deploymentWith({}, 'a.'.repeat(100)));
  const names = [0, 1].map((suffix) => make({ suffix }).metadata.name);
  expect(new Set(names).size).toBe(2);
  for (const name of names) expect(name).toMatch(/^[a-z.]{1,46}(?<!\.)-[0-9a-f]{10}-[a-z0-9]{5}$/);
});

test('the pods of an Indexed Job have their index in their names', () => {
  const make = podMaker(create(JobSchema, { metadata, spec: { completionMode: 'Indexed' } }));
  expect([0, 1].map((index) => make({ index, suffix: index }).metadata.name)).toEqual(['web-0-bbbbb', 'web-1-bbbbc']);
});

test('completed indexes are written as ranges, and read back the same', () => {
  expect(formatIndexes(new Set([7, 0, 2, 1, 10]))).toBe('0-2,7,10');
  const property = fc.property(fc.uniqueArray(fc.nat(40)), (indexes) => {
    expect(parseIndexes(formatIndexes(new Set(indexes)))).toEqual(new Set(indexes));
  });
  fc.assert(property, { seed: 3 });
});
