import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Duplex, Readable, Writable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { pack } from 'tar-stream';
import { expect, test } from 'vitest';
import { loadPlan } from '../../cli/manifests/saved-plan.ts';
import { readContext } from '../../libs/client/berth/contexts.ts';
import { parseStoredKubeconfig } from '../../libs/client/kubernetes/kubeconfig.ts';
import { readBackup, writeBackup } from '../../libs/transport/backup/file.ts';
import { decrypted } from '../../libs/transport/backup/passphrase.ts';
import { readOrCreateKeys, serviceTokenOf } from '../../libs/transport/trust/keys.ts';
import { readServerState } from '../../server/fleet/server-file.ts';
import { directoryFolders } from '../../services/agent/disks/copies/pools.ts';
import { openRecords } from '../../services/agent/disks/copies/records.ts';
import { loadPodState } from '../../services/agent/pod/pod-state.ts';
import { readEnrolment } from '../../services/agent/protocol/enrolment-file.ts';
import { readOutput } from '../../services/agent/runtimes/container/engine/streams.ts';
import { readEntry } from '../../services/agent/runtimes/process/entry.ts';
import { answerHook, packetLine } from '../../services/api/platform/git/proc-receive-hook.ts';
import { inspectArchive } from '../../services/api/platform/sources/inspect-archive.ts';
import { temporaryFolder } from '../support/services.ts';
import { damagedBytes, damagedJson, PATIENCE, readsOrRefuses, runs } from './damage.ts';

const uplink = {
  authority: 'pem',
  apiAddresses: ['a:1'],
  busUrls: ['tls://a:2'],
  busCredential: { jwt: 'j', seed: 's' },
};
const place = { name: 'a', address: '10.0.0.1', ports: { api: 1 } };

const files: Record<string, [read: (folder: string) => Promise<unknown>, sample: object]> = {
  'cluster.keys': [
    (folder) => readOrCreateKeys(join(folder, 'cluster.keys')).then(serviceTokenOf),
    { version: 1, secret: 'c2VjcmV0', authority: { certificate: 'pem', key: 'pem' } },
  ],
  'node.json': [readEnrolment, { version: 1, name: 'a', token: 't', labels: { a: 'b' }, uplink }],
  'server.json': [readServerState, { format: 1, ...place, standing: 'member', peers: [place] }],
  'contexts/a.json': [(folder) => readContext(folder, 'a'), { version: 1, address: 'a:1', token: 't', ca: 'pem' }],
  'plan.json': [
    (folder) => loadPlan(join(folder, 'plan.json')),
    { format: 'berth/plan/v1', fingerprint: 'f', resources: [{ configMap: { data: { a: 'b' } } }] },
  ],
  'state.json': [loadPodState, { version: 1, pod: '', ports: [['a', [{ hostPort: 1 }]]], containers: [['a', {}]] }],
  'entry.json': [readEntry, { runId: 'r', steps: ['a'], variables: {} }],
  'pools.json': [directoryFolders, { folders: { '/a': 1 }, groups: ['a'] }],
  'a-volume.json': [openRecords, { id: 'a-volume', stage: 'ready', generation: 1, users: [] }],
};

test.each(Object.entries(files))('any %s is read or refused', PATIENCE, async (name, [read, sample]) => {
  const folder = await temporaryFolder();
  const path = join(folder, name);
  mkdirSync(dirname(path), { recursive: true });
  const readAs = (text: string): Promise<unknown> => {
    writeFileSync(path, text, { mode: 0o600 });
    return read(folder);
  };
  await readAs(JSON.stringify(sample));
  const holds = (text: string) => readsOrRefuses(() => readAs(text));
  const unprintable = '{"toString": 0, "valueOf": 0}';
  const examples: [string][] = [[''], ['null'], [`{"version": ${unprintable}, "format": ${unprintable}}`]];
  await fc.assert(fc.asyncProperty(damagedJson([sample]), holds), { ...runs(25), examples });
});

test('any kubeconfig is read or refused', PATIENCE, async () => {
  const sample = {
    'current-context': 'a',
    contexts: [{ name: 'a', context: { cluster: 'a', user: 'a' } }],
    clusters: [{ name: 'a', cluster: { server: 'https://a' } }],
    users: [{ name: 'a', user: { token: 't' } }],
  };
  const read = (text: string) => parseStoredKubeconfig(text, { allowExec: false });
  expect(read(JSON.stringify(sample)).user.token).toBe('t');
  const examples: [string][] = [
    ['current-context: &a [*a]'],
    [JSON.stringify(sample).replace('"https://a"', '{"toString": 0}')],
  ];
  const holds = (text: string) => readsOrRefuses(() => read(text));
  await fc.assert(fc.asyncProperty(damagedJson([sample]), holds), { ...runs(50), examples });
});

function inPieces(bytes: Buffer, size: number): Readable {
  const starts = Array.from({ length: Math.ceil(bytes.length / size) }, (_, index) => index * size);
  return Readable.from(starts.map((start) => bytes.subarray(start, start + size)));
}

const hookInput = `${packetLine('version=1\0')}0000${packetLine(`${'0'.repeat(40)} ${'a'.repeat(40)} refs/heads/main`)}0000`;

const streams: Record<string, [read: (source: Readable) => Promise<unknown>, sample: Buffer]> = {
  "git's packets": [
    (readable) => {
      const writable = new Writable({ write: (_chunk, _encoding, done) => done() });
      return answerHook(Duplex.from({ readable, writable }), async () => 'fall-through');
    },
    Buffer.from(hookInput),
  ],
  "a backup's records": [
    (source) => Readable.from(readBackup(decrypted(source))).toArray(),
    await buffer(
      writeBackup([
        { case: 'entry', value: { collection: 'a', key: 'b' } },
        { case: 'slug', value: 'c' },
      ]),
    ),
  ],
  "a container's log frames": [
    (source) => Readable.from(readOutput(source, true)).toArray(),
    Buffer.from('\x01\0\0\0\0\0\0\x03out\x02\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\x03err'),
  ],
};

test.each(Object.entries(streams))('%s are read or refused', PATIENCE, async (_name, [read, sample]) => {
  await read(inPieces(sample, 5));
  const holds = (bytes: Buffer, size: number) => readsOrRefuses(() => read(inPieces(bytes, size)));
  await fc.assert(fc.asyncProperty(damagedBytes([sample]), fc.integer({ min: 3, max: 99 }), holds), runs(50));
});

type Entry = Parameters<ReturnType<typeof pack>['entry']>[0];

function tarOf(entries: readonly Entry[]): Promise<Buffer> {
  const archive = pack();
  for (const entry of entries) archive.entry({ ...entry }, '');
  archive.finalize();
  return buffer(archive);
}

async function inspector(): Promise<(bytes: Buffer) => Promise<unknown>> {
  const file = join(await temporaryFolder(), 'code.tgz');
  return (bytes) => {
    writeFileSync(file, bytes);
    return inspectArchive(file, 2 ** 26);
  };
}

test('any archive is taken or refused', PATIENCE, async () => {
  const inspect = await inspector();
  const sample = await tarOf([{ name: 'Dockerfile' }, { name: 'é'.repeat(80), type: 'symlink', linkname: 'a' }]);
  expect(await inspect(gzipSync(sample))).toMatchObject({ dockerfile: true });
  const path = fc
    .array(fc.constantFrom('a', 'A', 'b', '.', '..', '', 'é'), { maxLength: 3 })
    .map((names) => names.join('/'));
  const entry = fc.record({
    name: path,
    linkname: path,
    type: fc.constantFrom('file', 'directory', 'symlink', 'link', 'fifo'),
  });
  const archives = fc.oneof(
    damagedBytes([gzipSync(sample)]).map(async (bytes) => bytes),
    damagedBytes([sample]).map(async (bytes) => gzipSync(bytes)),
    fc.array(entry, { maxLength: 4 }).map((entries) => tarOf(entries).then(gzipSync)),
  );
  const examples: [Promise<Buffer>][] = [[tarOf([{ name: 'a', type: 'link' }]).then(gzipSync)]];
  const holds = (bytes: Promise<Buffer>) => readsOrRefuses(async () => inspect(await bytes));
  await fc.assert(fc.asyncProperty(archives, holds), { ...runs(40), examples });
});

test('an archive whose links would take minutes to follow is refused', async () => {
  const link = (name: string, linkname: string): Entry => ({ name, linkname, type: 'symlink' });
  const chain = Array.from({ length: 38 }, (_, index) => link(`c${index}`, `c${index + 1}/${'a/'.repeat(490)}`));
  const users = Array.from({ length: 200 }, (_, index) => link(`u${index}`, 'c0'));
  const inspect = await inspector();
  await expect(inspect(gzipSync(await tarOf([...chain, ...users])))).rejects.toThrow('links are too tangled');
});
