// Runs a pod through the gRPC API, waits for it, prints its output and deletes it. grpcurl.sh makes the same calls.
// With a cluster up: "npx tsx examples/client.ts".
import { ApplyOutcome, connect, create, kinds } from 'berth-cluster';

const name = 'greeter';
const client = await connect();

const pod = create(kinds.Pod.schema, {
  metadata: { name },
  spec: { restartPolicy: 'Never', containers: [{ name: 'main', command: ['echo', 'Hello from a pod'] }] },
});
for (const { outcome } of await client.apply([pod])) console.log(`pod/${name}: ${ApplyOutcome[outcome]}`);

for await (const { changes } of client.watch(kinds.Pod, { namespace: 'default', name })) {
  const phase = changes.at(-1)?.object.status?.phase;
  if (phase === 'Succeeded' || phase === 'Failed') break;
}

for await (const output of client.logs(name)) process.stdout.write(output);

await client.delete(kinds.Pod, name);
client.close();
