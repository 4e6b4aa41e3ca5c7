import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { SecretSchema } from '../../../../../gen/berth/v1/config_pb.ts';
import { credentialsFor, isImageName, loginsIn, withTag } from './registry.ts';

const secretOf = (content: string, key = '.dockerconfigjson') =>
  create(SecretSchema, { data: { [key]: Buffer.from(content) } });
const loginsAt = (...keys: string[]) =>
  secretOf(JSON.stringify({ auths: Object.fromEntries(keys.map((key) => [key, { username: key, password: 'p' }])) }));

test.each([
  ['redis', 'redis:latest'],
  ['host:5000/team/app', 'host:5000/team/app:latest'],
  ['host:5000/app:1', 'host:5000/app:1'],
  ['app@sha256:0a', 'app@sha256:0a'],
])('%s is pulled as %s', (image, pulled) => expect(withTag(image)).toBe(pulled));

test.each([
  ['redis:7', 'https://index.docker.io/v1/', true],
  ['team/app', 'docker.io', true],
  ['r.example/team/app:1@sha256:0a', 'r.example/team/app', true],
  ['eu.r.example/app', '*.r.example', true],
  ['r.example:5000/app', 'http://r.example:5000', true],
  ['r.example:5000/app', 'r.example', false],
  ['r.example/teammate/app', 'r.example/team', false],
  ['r.example.other.example/app', 'r.example', false],
  ['r.example/app', 'docker.io', false],
])('%s is sent the login for %s: %s', (image, key, sent) => {
  expect(credentialsFor(image, [loginsAt(key)])).toHaveLength(sent ? 1 : 0);
});

test('the most specific login is tried first', () => {
  const tried = credentialsFor('r.example/team/app', [loginsAt('r.example'), loginsAt('r.example/team')]);
  expect(tried.map(({ username }) => username)).toEqual(['r.example/team', 'r.example']);
});

test('the packed and the older forms are read, with a colon in the password or a BOM in front', () => {
  const secret = secretOf(`\uFEFF${JSON.stringify({ 'r.example': { auth: btoa('me:a:b') } })}`, '.dockercfg');
  expect(credentialsFor('r.example/app', [secret])).toEqual([
    { username: 'me', password: 'a:b', serveraddress: 'r.example' },
  ]);
});

test.each(['', '{', 'null', '{"auths": 1}'])('%j holds no logins', (content) => {
  expect(loginsIn(secretOf(content))).toBeUndefined();
});

test('a name that no registry could have is told from one that may be pulled later', () => {
  const names = ['R.example:5000/app:RC-1', 'app@sha256:0a', 'team/App', 'app:', 'a/../b', 'app?x'];
  expect(names.filter(isImageName)).toEqual(names.slice(0, 2));
});
