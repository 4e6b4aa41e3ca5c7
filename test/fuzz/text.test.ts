import type { IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import { create } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { defaultProcessesIn } from '../../builder/buildpacks.ts';
import { parseEnvFile } from '../../cli/apps/env-file.ts';
import { parseKeyEdit, parseTaintChange } from '../../cli/nodes/edits.ts';
import { parseForward } from '../../cli/pods/port-forward.ts';
import { IngressRouteSchema } from '../../gen/berth/internal/v1/routes_pb.ts';
import { overTls } from '../../libs/basics/net/address.ts';
import { parseDurationMs, type Setting } from '../../libs/basics/process/settings.ts';
import { resolveAuthority } from '../../libs/client/berth/find-cluster.ts';
import { parseStoredKubeconfig } from '../../libs/client/kubernetes/kubeconfig.ts';
import {
  compilePattern,
  isTooCostly,
  PATTERN_MAX_LENGTH,
} from '../../libs/decisions/placement/constraints/patterns.ts';
import { parseAntiAffinity } from '../../libs/decisions/placement/disks/score.ts';
import { parseProcfile } from '../../libs/model/apps/procfile.ts';
import { parseRecordKey } from '../../libs/model/pods/pod-record.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { parseMilli, parseQuantity } from '../../libs/model/resources/quantity.ts';
import { formatSelector, parseSelector } from '../../libs/model/resources/selectors.ts';
import { parseSimulatedDisks } from '../../libs/model/volumes/simulated-disk.ts';
import { parseIndexes } from '../../libs/model/workloads/index-set.ts';
import { spellOutNatsUrls } from '../../libs/transport/bus/nats-address.ts';
import { decodeToken, encodeToken, inboxPrefixOf, nodeOfSubject } from '../../libs/transport/bus/subjects.ts';
import { mayMix } from '../../libs/transport/service/version-skew.ts';
import { formatJoinToken, parseJoinToken } from '../../libs/transport/trust/join-token.ts';
import { parseFingerprint } from '../../libs/transport/trust/pinning.ts';
import { serverSettings } from '../../server/fleet/settings.ts';
import { controlPlane, perMachine } from '../../server/services.ts';
import { processSettings } from '../../server/settings.ts';
import { expand } from '../../services/agent/pod/config/environment.ts';
import { credentialsFor } from '../../services/agent/runtimes/container/images/registry.ts';
import { parsePs } from '../../services/agent/system/process-table.ts';
import { requireOwnHost, requireOwnOrigin } from '../../services/api/transport/http/origin-checks.ts';
import { readJson } from '../../services/api/transport/json/messages.ts';
import { linksIn } from '../../services/controller/platform/addons/links.ts';
import { parseConstraints } from '../../services/pod-source/origins/kubernetes/read-pod.ts';
import { endToEndHeaders } from '../../services/router/http/headers.ts';
import { chooseBackend, compileHostRules } from '../../services/router/http/host-rules.ts';
import { accessFor } from '../../services/storage/backends/access.ts';
import { testKeys } from '../support/services.ts';
import { damagedText, PATIENCE, readsOrRefuses, runs, stretch, stretchedText, withoutHanging } from './damage.ts';

const keys = await testKeys;
const FINGERPRINT = `sha256:${'ab'.repeat(32)}`;
const PS_LINE = '  12   1  12 Ss  2048 1-02:03:04 Mon Jan  5 10:00:00 2026 node a.js BERTH_RUN_ID=r';

function request(headers: Record<string, string>, body = ''): IncomingMessage {
  const parts = { headers, rawHeaders: Object.entries(headers).flat(), socket: {} };
  return Object.assign(Readable.from([Buffer.from(body)]), parts) as IncomingMessage;
}

function rulesFor(path: string) {
  const rule = { host: '*.example.com', http: { paths: [{ path, pathType: 'Prefix' }] } };
  return compileHostRules([create(IngressRouteSchema, { spec: { rules: [rule] } })]);
}

const route = (host: string, path: string) =>
  chooseBackend({ host, path, fromThisMachine: true }, rulesFor('/a'), new Map());
const links = (text: string) =>
  linksIn(create(kinds.Secret.schema, { metadata: { annotations: { 'berth/links': text } } }));
const whole = (amount: number) => expect(amount).toSatisfy(Number.isSafeInteger);

function pattern(text: string): boolean {
  return text.length <= PATTERN_MAX_LENGTH && !isTooCostly(text) && compilePattern(text)('eu-west-1');
}

const parsers: Record<string, [read: (text: string) => unknown, ...samples: string[]]> = {
  quantity: [(text) => whole(parseQuantity(text)), '512Mi', '1.5e3', '-2G'],
  'CPU quantity': [(text) => whole(parseMilli(text)), '250m', '0.5'],
  duration: [(text) => whole(parseDurationMs(text)), '1h30m', '1.5s', '500ms'],
  selector: [(text) => formatSelector(parseSelector(text)), 'app=web,tier in (a, b),!canary,n>3'],
  pattern: [pattern, 'eu-*', '[!a-c]?\\*', '(eu|us)-\\w{2,4}'],
  'list of indexes': [parseIndexes, '0-3,7,10-12'],
  'list of constraints': [parseConstraints, '- { attribute: rack, op: MAXPER, value: 2 }'],
  'disk anti-affinity': [parseAntiAffinity, 'MountPoint=5,Device=3'],
  'list of simulated disks': [parseSimulatedDisks, 'LVM:fast=1Ti,Device:ssd=500Gi'],
  Procfile: [(text) => parseProcfile(Buffer.from(text)), '# two\nweb: node a.js\r\nworker: b'],
  '.env file': [(text) => parseEnvFile(Buffer.from(text), '.env'), 'export A=1 # c\nB="x\\n\ny"\nC=\'z\''],
  "buildpack's release": [defaultProcessesIn, '---\ndefault_process_types:\n  web: "a \\"b\\""\n  c: \'d\'\n'],
  'reference to a variable': [(text) => expand(text, new Map([['A', 'a']])), 'x$(A)$$(B)$(C'],
  "image's name": [(text) => credentialsFor(text, []), 'example.com:5000/a/b:1@sha256:ab'],
  'list of add-on links': [links, 'DATABASE_URL=db,CACHE_URL=a-b'],
  'gRPC address': [overTls, 'tls://127.0.0.1:7400,[::1]:1,api.example.com:7400'],
  'NATS address': [spellOutNatsUrls, 'tls://user:p%40ss@a:4222,nats://[::1]:1'],
  "store's address": [(store) => accessFor({ store }, keys), 'etcd://a:2379,b:2379/name'],
  'join token': [parseJoinToken, formatJoinToken({ addresses: 'a:1', fingerprint: FINGERPRINT, bearer: 'id:secret' })],
  fingerprint: [parseFingerprint, FINGERPRINT],
  version: [(text) => mayMix(text, '1.2.3'), '1.3.0-rc.1'],
  subject: [(text) => [nodeOfSubject(text), inboxPrefixOf(text)], 'berth.offers.local.a_2eb', 'berth.node.a.status'],
  "pod record's key": [parseRecordKey, 'default/a#status', 'default/#a'],
  'port to forward': [parseForward, '8080:http'],
  'label to set': [parseKeyEdit, 'example.com/a=b', 'a-'],
  taint: [parseTaintChange, 'a=b:NoSchedule-'],
  'output of ps': [parsePs, PS_LINE],
  'Connection header': [(connection) => endToEndHeaders(request({ connection, a: 'b' })), 'keep-alive , a'],
  'Host header at the API': [(host) => requireOwnHost(request({ host }), 'http://api:1'), '[::1]:7402'],
  'Origin header': [(origin) => requireOwnOrigin(request({ origin }), 'http://api:1'), 'http://api:1'],
  'JSON body': [(text) => readJson(request({}, text)), '{"a": ["b\\"", {"c": 1}]}'],
  'host to route': [(host) => route(host, '/a'), 'web.default.localhost', 'a.example.com'],
  'path to route': [(path) => route('a.example.com', path), '/a/%2e%2e/b;c'],
  'Ingress path': [rulesFor, '/a/b/'],
};

test.each(Object.entries(parsers))('any %s is read or refused', PATIENCE, async (_name, [read, ...samples]) => {
  for (const sample of samples) await read(sample);
  const holds = (text: string) => readsOrRefuses(() => read(text));
  await fc.assert(fc.asyncProperty(damagedText(samples), holds), runs(100));
  for (const text of fc.sample(stretchedText(samples), runs(2))) await withoutHanging(() => holds(text));
});

const tables = [...Object.values({ ...controlPlane, ...perMachine }).map(({ settings }) => settings)];
const settings = Object.entries<Setting<unknown>>(Object.assign({}, processSettings, serverSettings, ...tables));
const VALUES = ['a=b', 'a=/b:1Gi', '10.0.0.1', '1-2', 'https://a/b/', 's3+https://a/b/', 'a.b', '5s'];

test('any value of any setting is read or refused', PATIENCE, async () => {
  expect(settings.length).toBeGreaterThan(80);
  const texts = fc.sample(damagedText(VALUES), runs(30));
  const long = fc.sample(stretchedText(VALUES), runs(1));
  for (const [key, { parse, fallback }] of settings) {
    for (const text of [...texts, ...fc.sample(damagedText([fallback]), runs(10)), ...long]) {
      const outcome =
        text.length > 10_000
          ? withoutHanging(() => readsOrRefuses(() => parse(text)))
          : readsOrRefuses(() => parse(text));
      await expect(outcome, `${key}: ${JSON.stringify(text.slice(0, 100))}`).resolves.toBeUndefined();
    }
  }
});

test('any name comes back from its subject token', PATIENCE, () => {
  const name = fc.oneof(fc.string({ unit: 'binary' }), fc.string({ unit: fc.constantFrom(...'_2e.*> ') }));
  fc.assert(
    fc.property(name, (text) => /^[\w-]*$/.test(encodeToken(text)) && decodeToken(encodeToken(text)) === text),
    runs(100),
  );
});

test.each<[string, () => unknown]>([
  ['slashes in an Ingress path', () => rulesFor(`${stretch('/')}a`)],
  ['spaces in a Connection header', () => endToEndHeaders(request({ connection: `a${stretch(' ')}b` }))],
  ['unclosed references to variables', () => expand(stretch('$('), new Map())],
  ['letters in a list of add-on links', () => links(stretch('a'))],
  ['spaces in a certificate', () => resolveAuthority(`-----BEGIN CERTIFICATE-----${stretch(' ')}a`, '')],
  ['slashes in a URL', () => controlPlane.api.settings.apiHttpUrl.parse(`https://a${stretch('/')}a`)],
  ['indexes in one range', () => parseIndexes('0-99999999999')],
])('a great many %s are no hang', (_name, read) => withoutHanging(() => readsOrRefuses(read)));

test.each(['- ', '{', '['])('YAML nested by %j is refused before it overflows the stack', (unit) => {
  expect(parseConstraints(unit.repeat(10_000)).problem).toContain('64');
  expect(() => parseStoredKubeconfig(unit.repeat(10_000), { allowExec: false })).toThrow('is not valid YAML');
});

test('a duration too long to count is refused', () => {
  expect(() => parseDurationMs(`${'9'.repeat(400)}s`)).toThrow('expected a shorter duration');
});

test('a process is listed whatever its command line holds', () => {
  expect(parsePs(`${PS_LINE} a\rb\u2028c`).map(({ pid }) => pid)).toEqual([12]);
});
