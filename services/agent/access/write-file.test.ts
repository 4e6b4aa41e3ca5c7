import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { PodSpecSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { fileDestinationOf } from './write-file.ts';

const volumeMounts = [
  { name: 'data', mountPath: '/data' },
  { name: 'hot-cache', mountPath: '/data/cache' },
  { name: 'config', mountPath: '/etc/shop' },
  { name: 'data', mountPath: '/part', subPath: 'part' },
];
const spec = create(PodSpecSchema, {
  containers: [
    { name: 'process', volumeMounts },
    { name: 'moved', volumeMounts, workingDir: '/data' },
    { name: 'image', image: 'shop' },
  ],
  volumes: [{ name: 'config', configMap: { name: 'shop' } }],
});

test.each([
  ['process', 'a//./b', { variable: '', start: '.', names: ['a', 'b'], followLinks: false }],
  ['process', 'data/a', { variable: 'BERTH_VOLUME_DATA', names: ['a'], followLinks: false }],
  ['process', '/data/cache/a', { variable: 'BERTH_VOLUME_HOT_CACHE', names: ['a'] }],
  ['moved', 'cache/a', { variable: 'BERTH_VOLUME_HOT_CACHE', names: ['a'] }],
  ['image', '/etc/a', { start: '/', names: ['etc', 'a'], followLinks: true }],
])('in %s, %s leads to %j', (container, path, destination) => {
  expect(fileDestinationOf(spec, container, path)).toMatchObject(destination);
});

test.each([
  ['/data/../etc/a', '".."'],
  ['/database/a', 'none of'],
  ['/etc/shop/a', 'read-only'],
  ['/data', 'mounted there'],
  ['/part/a', 'more than once'],
])('a host process refuses %s', (path, cause) => {
  expect(() => fileDestinationOf(spec, 'process', path)).toThrow(cause);
});
