// A controller of your own: it keeps a ConfigMap named "census" in each namespace, with its number of pods.
// Run several copies with "node examples/controller.mjs". One leads, and another takes over if it dies.
import { connect, create, createManager, createTaskQueue, kinds } from 'berth-cluster';

const client = await connect();

const manager = createManager({
  election: { leases: client.leases, lease: 'census' },
  setup(term) {
    const queue = createTaskQueue({
      async handle(namespace) {
        const pods = await client.list(kinds.Pod, { namespace });
        const census = { metadata: { name: 'census', namespace }, data: { pods: String(pods.length) } };
        await client.apply([create(kinds.ConfigMap.schema, census)], { fence: term.fence });
      },
    });
    term.addRunnable('queue', queue);
    term.addRunnable('watch', async (signal) => {
      for await (const { changes } of client.watch(kinds.Pod, { signal })) {
        for (const { object } of changes) queue.add(object.metadata.namespace);
      }
    });
    console.log(`Leading in term ${term.id}.`);
  },
});

manager.run();
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => manager.close().then(client.close));
