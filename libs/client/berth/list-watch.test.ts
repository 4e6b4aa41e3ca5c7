import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { ListResponseSchema, WatchEventType, WatchResponseSchema } from '../../../gen/berth/v1/resource_service_pb.ts';
import { BerthError, type ErrorCode } from '../../basics/errors/berth-error.ts';
import { kinds, wrap } from '../../model/resources/kinds.ts';
import { follow } from './follow.ts';
import { listWithRevision, watch } from './list-watch.ts';

const resource = (name: string, resourceVersion = '1') =>
  wrap(create(kinds.ConfigMap.schema, { metadata: { name, uid: name, resourceVersion } }));
const added = (name: string, version?: string) => ({ type: WatchEventType.ADDED, resource: resource(name, version) });
const described = (changes) => changes.map(({ type, object }) => `${type} ${object.metadata.name}`);

/** Each call is given the next script: messages, and the code of a failure that ends them. */
function scripted(...scripts: (object | ErrorCode)[][]) {
  const asked: string[] = [];
  function* play(schema, from: string) {
    asked.push(from);
    for (const step of scripts.shift() ?? []) {
      if (typeof step === 'string') throw new BerthError(step as ErrorCode, 'as scripted');
      yield create(schema, step);
    }
  }
  const resources = {
    list: async ({ pageToken }) => play(ListResponseSchema, pageToken).next().value,
    watch: ({ revision }) => play(WatchResponseSchema, revision),
  };
  return { asked, resources, isClosed: () => false };
}

test('a list repeats a page after a break, and starts again only when it has expired', async () => {
  const page = (name: string, revision: string, nextPageToken = '') => [
    { resources: [resource(name)], revision, nextPageToken },
  ];
  const reader = scripted(page('old', '1', 't'), ['Unavailable'], ['OutOfRange'], page('a', '2', 'u'), page('b', '2'));
  const { objects, revision } = await listWithRevision(reader, kinds.ConfigMap);
  expect([objects.map(({ metadata }) => metadata.name), revision]).toEqual([['a', 'b'], '2']);
  expect(reader.asked).toEqual(['', 't', 't', '', 'u']);
});

test('follow resumes from the last bookmark, and lists again only when that has expired', async () => {
  const reader = scripted(
    [{ events: [added('a'), added('b')] }, { synced: true, revision: '1' }, { revision: '5' }, 'Unavailable'],
    [{ events: [added('c')], synced: true, revision: '6' }, 'OutOfRange'],
    [{ events: [added('b', '7'), added('c')] }, { synced: true, revision: '8' }],
  );
  const updates = [];
  for await (const changes of follow({ watch: (kind, filter) => watch(reader, kind, filter) }, kinds.ConfigMap)) {
    if (updates.push(described(changes)) === 3) break;
  }
  expect(updates).toEqual([['added a', 'added b'], ['added c'], ['deleted a', 'modified b']]);
  expect(reader.asked).toEqual(['', '5', '']);
});

test('a watch does not take the initial state of a server that cannot resume for changes', async () => {
  const updates = watch(scripted([{ events: [added('a')] }]), kinds.ConfigMap, { revision: '1' });
  await expect(updates.next()).rejects.toMatchObject({ code: 'OutOfRange' });
});

test('a watch does not outlast its client', async () => {
  const updates = watch({ ...scripted(['Cancelled']), isClosed: () => true }, kinds.ConfigMap, { revision: '1' });
  await expect(updates.next()).rejects.toMatchObject({ code: 'Cancelled' });
});

test('a watch that was given no revision fails as Aborted when it cannot resume', async () => {
  const updates = watch(scripted([{ synced: true, revision: '1' }, 'Unavailable'], ['OutOfRange']), kinds.ConfigMap);
  await updates.next();
  await expect(updates.next()).rejects.toMatchObject({ code: 'Aborted' });
});

test('follow does not list again after a refusal of its first list', async () => {
  const reader = scripted(['OutOfRange'], [{ synced: true, revision: '1' }]);
  const updates = follow({ watch: (kind, filter) => watch(reader, kind, filter) }, kinds.ConfigMap);
  await expect(updates.next()).rejects.toMatchObject({ code: 'OutOfRange' });
});
