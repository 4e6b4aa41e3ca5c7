// Runs inside the guest, on the built agent's own code. Each line of "ok" is a promise that held.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { reconcileSnapshot } from '../../../dist/services/agent/disks/capture/snapshots.js';
import { openCopies, releaseCopies } from '../../../dist/services/agent/disks/copies/copies.js';
import { discover } from '../../../dist/services/agent/disks/discovery.js';
import { receiveMove } from '../../../dist/services/agent/disks/moves/incoming.js';
import { createOutgoing } from '../../../dist/services/agent/disks/moves/outgoing.js';
import { reconcileVolume } from '../../../dist/services/agent/disks/reconcile.js';
import { PeerLink } from '../../../dist/services/agent/disks/transfer/network/link.js';
import { noProgress } from '../../../dist/services/agent/disks/transfer/pass.js';

const MIB = 2n ** 20n;
const SECRET = 'written by the last tenant';
const [blank, used, other] = ['blank', 'used', 'other'].map((name) => `/dev/disk/by-id/virtio-${name}`);
const settings = { volumeDirectory: [], volumeGroup: [], volumeMountPoint: [], volumeDevice: [], volumeImages: 'off' };
const openAgent = async (node = 'n1') => ({
  node,
  log: console,
  copies: await openCopies({ node, nodeFolder: `/run/${node}`, settings, log: console, isForgotten: () => false }),
  usersOf: () => [],
  peers: {},
  rsyncProblem: async () => '',
});
const allocation = (mebibytes, node = 'n1', pool = 'fast') => ({ node, type: 'LVM', pool, bytes: mebibytes * MIB });
const volume = (uid, mebibytes, status, volumeMode = 'Filesystem') => ({
  metadata: { uid },
  spec: { allocation: allocation(mebibytes), dataGeneration: 1, volumeMode },
  status,
});
const sizeAt = (path) => fs.statfsSync(path).blocks * fs.statfsSync(path).bsize;
const allocatable = async () => (await discover(agent)).nodeStorageInfo.volumeGroups[0].allocatable;
const ok = (promise) => console.log(`ok: ${promise}`);
const [id, snapshotId, rawId] = [randomUUID(), randomUUID(), randomUUID()];
let agent = await openAgent();

fs.writeFileSync(used, 'rows of a database', { flag: 'r+' });
await assert.rejects(agent.copies.pools.makeGroup('fast', [blank, used], { preview: false }), /holds data/);
assert.match(await agent.copies.pools.makeGroup('fast', [blank], { preview: true }), /^Would make/);
await agent.copies.pools.makeGroup('fast', [blank], { preview: false });
assert.equal(await allocatable(), 124n * MIB);
ok('a pool is made only of blank disks, not by a preview, and is offered while it is empty');

execFileSync('lvm', ['lvcreate', '--size', '8m', '--name', 'foreign', 'fast']);
const made = await reconcileVolume(agent, volume(id, 16n, {}));
fs.writeFileSync(`${made.path}/note`, SECRET);
assert.throws(() => fs.writeFileSync(`${made.path}/big`, Buffer.alloc(17 << 20)), { code: 'ENOSPC' });
fs.rmSync(`${made.path}/big`);
assert.equal(await allocatable(), 116n * MIB);
ok('a volume is held to its size, and only foreign volumes lower what is offered');

const snapshot = (status) => ({
  metadata: { uid: snapshotId, annotations: {} },
  status: { allocation: allocation(16n), volume: { uid: id }, ...status },
});
const taken = await reconcileSnapshot(agent, snapshot({}));
fs.appendFileSync(`${made.path}/note`, ', and again');
const inUse = fs.openSync(`${made.path}/note`, 'r');
const grown = await reconcileVolume(agent, volume(id, 32n, { provisioned: true }));
assert.deepEqual([grown.bytes, grown.message], [32n * MIB, '']);
assert.ok(sizeAt(made.path) > 20 << 20);
fs.closeSync(inUse);
ok('a volume that has a snapshot grows while in use');

await releaseCopies('/run/n1');
execFileSync('lvm', ['vgchange', '--activate', 'n', 'fast']);
agent = await openAgent();
await reconcileVolume(agent, volume(id, 32n, { provisioned: true }));
assert.equal(fs.readFileSync(`${made.path}/note`, 'utf8'), `${SECRET}, and again`);
await assert.rejects(reconcileVolume(agent, volume(randomUUID(), 16n, { provisioned: true })), { code: 'NotFound' });
ok('data is found again after a restart, and a volume that is gone is not made afresh');

await reconcileVolume(agent, volume(id, 32n, { provisioned: true, phase: 'Wiping' }));
await reconcileSnapshot(agent, snapshot({ creationTime: 'then' }));
assert.equal(fs.readFileSync(`${taken.path}/note`, 'utf8'), SECRET);
ok('a snapshot keeps its moment, and outlives its volume');

const raw = await reconcileVolume(agent, volume(rawId, 8n, {}, 'Block'));
fs.writeFileSync(raw.path, SECRET, { flag: 'r+' });
assert.ok(fs.readFileSync(blank).includes(SECRET));
await reconcileVolume(agent, volume(rawId, 8n, { provisioned: true, phase: 'Wiping' }, 'Block'));
await reconcileSnapshot(agent, snapshot({ creationTime: 'then', wiping: true }));
fs.writeFileSync('/proc/sys/vm/drop_caches', '1');
assert.ok(!fs.readFileSync(blank).includes(SECRET));
assert.equal(execFileSync('lvm', ['lvs', '--noheadings', '--options', 'lv_name']).toString().trim(), 'foreign');
ok('wiping leaves nothing on the disk, and spares what is foreign');

// Two agents make the passes of a move. A whole cluster takes minutes to start on an emulated CPU.
const order = { volume: randomUUID(), move: randomUUID(), generation: 1 };
const moving = volume(order.volume, 16n, {});
const there = allocation(16n, 'n2', 'slow');
moving.spec.copies = [{ role: 'Incoming', allocation: there }];
const wanted = () => ({ volumes: new Map([[order.volume, moving]]) });
const outgoing = createOutgoing(() => ({ ...agent, wanted }));
const server = net.createServer((socket) => outgoing.serve(new PeerLink(socket), order.volume)).listen('/run/source');
await once(server, 'listening');
const peers = { withSource: (_volume, _signal, work) => work(new PeerLink(net.connect('/run/source'))) };
const destination = { ...(await openAgent('n2')), wanted, peers };
await destination.copies.pools.makeGroup('slow', [other], { preview: false });
// As earlier volumes would have left it.
fs.writeSync(fs.openSync(other, 'r+'), Buffer.alloc(20 << 20, 0xa5), 0, 20 << 20, 1 << 20);

const before = await reconcileVolume(agent, moving);
const [first, last] = [randomBytes(2 << 20), randomBytes(100_000)];
fs.writeFileSync(`${before.path}/first`, first);
const makePass = receiveMove(destination, order);
const pass = async (sealedBy) => {
  const progress = noProgress();
  await makePass({ sealedBy, progress, signal: new AbortController().signal });
  return progress.sentBytes;
};
assert.ok((await pass('')) >= first.length);
fs.writeFileSync(`${before.path}/last`, last);
await agent.copies.records.save({ ...agent.copies.records.get(order.volume), move: order.move });
assert.ok((await pass(order.move)) < first.length);
await outgoing.stop(order.volume);
await agent.copies.wipe(agent.copies.records.get(order.volume));

await releaseCopies('/run/n2');
execFileSync('lvm', ['vgchange', '--activate', 'n', 'slow']);
fs.writeFileSync('/proc/sys/vm/drop_caches', '1');
const moved = {
  ...moving,
  spec: { ...moving.spec, allocation: there, dataGeneration: 2 },
  status: { provisioned: true },
};
const after = await reconcileVolume(await openAgent('n2'), moved);
assert.ok(fs.readFileSync(`${after.path}/first`).equals(first));
assert.ok(fs.readFileSync(`${after.path}/last`).equals(last));
assert.ok(!fs.readFileSync(blank).includes(last.subarray(0, 64)));
ok('a volume moves to another group, its last pass sends only what changed, and the source is wiped');
process.exit();
