// Runs the agent's pod network in a machine's namespace, on a routes feed that the test writes.
import { create } from '@bufbuild/protobuf';
import { SyncResponseSchema } from '../../../dist/gen/berth/internal/v1/feed_pb.js';
import { createLogger } from '../../../dist/libs/basics/process/logger.js';
import { createMemoryBus } from '../../../dist/libs/transport/bus/memory-bus.js';
import { subjects } from '../../../dist/libs/transport/bus/subjects.js';
import { createFeedSource } from '../../../dist/libs/transport/feed/feed-source.js';
import { openPodNetwork, removePodNetwork } from '../../../dist/services/agent/network/open-network.js';

const log = createLogger({ level: process.env.TEST_LOG ?? 'silent' });
const bus = createMemoryBus({ log });
const { signal } = new AbortController();
const networks = new Map();
/** Until the first entries are published, the machine is offline. */
let feed;

const api = {
  async *stream(_method, request) {
    if (feed === undefined) throw new Error('offline');
    for (const response of feed.sync(request)) yield create(SyncResponseSchema, response);
  },
};

const actions = {
  publish(entries) {
    const revision = (feed?.revision() ?? 0n) + 1n;
    const changes = entries.map(([key, value]) => ({
      key,
      value: value ?? new Uint8Array(),
      revision,
      deleted: !value,
    }));
    if (feed) feed.append(changes);
    else feed = createFeedSource({ bus, subject: subjects.routes, term: 1n, revision, initial: changes });
  },
  async open(node, options) {
    const settings = { podNetwork: 'auto', containerEngine: 'off' };
    const timing = { repairPeriodMs: 500, patienceMs: 3_000 };
    networks.set(
      node,
      await openPodNetwork({ node, bus, api, log, settings, engineSocket() {}, ...timing, ...options }),
    );
  },
  takesPods: (node) => networks.get(node).takesPods(signal),
  reserve: (node, pod) => networks.get(node).reserve(pod, signal),
  attach: (node, uid, options) => networks.get(node).attach(uid, { policyRevision: 0n, ...options, signal }),
  call: (node, method, ...args) => networks.get(node)[method](...args),
  remove: removePodNetwork,
};

process.on('message', async ({ id, action, args }) => {
  try {
    process.send({ id, result: await actions[action](...args) });
  } catch (error) {
    process.send({ id, failure: error.message });
  }
});
process.on('disconnect', () => process.exit());
