import { readFile, stat, writeFile } from 'node:fs/promises';
import { get } from 'node:http';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { birthOf } from '../../libs/basics/process/process-lock.ts';
import { connect } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { natsOperatorOf } from '../../libs/transport/bus/nats-operator.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { parseJoinToken } from '../../libs/transport/trust/join-token.ts';
import { readOrCreateKeys } from '../../libs/transport/trust/keys.ts';
import { openEnrolment } from '../../services/agent/protocol/enrol.ts';
import { type Enrolled, readEnrolment, saveEnrolment } from '../../services/agent/protocol/enrolment-file.ts';
import { openUplink } from '../../services/agent/protocol/uplink.ts';
import { environmentFor, runBerth } from '../support/cluster.ts';
import { BERTH } from '../support/deployments.ts';
import { freePort } from '../support/ports.ts';
import { startProcess } from '../support/processes.ts';
import { startSecureNats } from '../support/secure-nats.ts';
import { lacks } from '../support/servers.ts';
import { closing, temporaryFolder, testLog } from '../support/services.ts';

const noNats = await lacks('nats');
const SERVER = "require('http').createServer((_, r) => r.end(String(process.pid))).listen(process.env.PORT)";
const MANIFEST = `
apiVersion: v1
kind: Pod
metadata: { name: web, labels: { app: web } }
spec:
  terminationGracePeriodSeconds: 0
  containers:
    - { name: main, command: [node, -e, "${SERVER}"], ports: [{ containerPort: 80 }] }
---
{ apiVersion: v1, kind: Service, metadata: { name: web }, spec: { selector: { app: web }, ports: [{ port: 80 }] } }
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: { name: web }
spec: { defaultBackend: { service: { name: web, port: { number: 80 } } } }
`;

function run(env: NodeJS.ProcessEnv, ...args: string[]) {
  const started = startProcess(process.execPath, [BERTH, ...args], env);
  onTestFinished(async () => void (await started.stop('SIGINT')));
  return started;
}

/** The id of the process that answers through the router, or 0. */
function answeringPid(port: number): Promise<number> {
  return new Promise((resolve) => {
    get({ host: '127.0.0.1', port, agent: false }, async (response) =>
      resolve(Number(Buffer.concat(await response.toArray()).toString()) || 0),
    ).on('error', () => resolve(0));
  });
}

test.skipIf(noNats)(
  'a machine joins in one step, boots when cut off, and is out once its node is deleted',
  async () => {
    const [home, nodeHome, otherHome] = [await temporaryFolder(), await temporaryFolder(), await temporaryFolder()];
    const keys = await readOrCreateKeys(homeFiles.keys(home));
    const nats = closing(await startSecureNats(keys));
    const env = environmentFor(home, { BERTH_NATS: nats.url, BERTH_TLS: 'true' });
    const server = run(env, 'up', '--nodes', '0', '--port', '0');
    await server.waitFor(/Berth is ready/);
    const client = closing(await connect({ home }));

    const created = await runBerth(env, ['token', 'create', '--join', '--ttl', '10m']);
    const token = created.stdout.trim();
    expect(created.stderr).toContain(`berth agent --join ${token}\n`);
    const httpPort = await freePort();
    const nodeEnv = environmentFor(nodeHome, { BERTH_HTTP_PORT: String(httpPort), BERTH_STOP_DELAY: '0' });
    const first = run(nodeEnv, 'agent', '--join', token, '--node-name', 'edge.example', '--node-label', 'rack=r3');
    await first.waitFor(/edge.example is ready/);
    expect((await stat(join(nodeHome, 'node.json'))).mode & 0o777).toBe(0o600);
    expect(await runBerth(env, ['apply', '-f', '-', '--wait'], MANIFEST)).toMatchObject({ code: 0 });
    await expect.poll(() => answeringPid(httpPort)).toBeGreaterThan(0);
    const pid = await answeringPid(httpPort);
    expect(await client.get(kinds.Node, 'edge.example')).toMatchObject({ metadata: { labels: { rack: 'r3' } } });
    // The server's router shares this loopback, and either may be first to the Service's port.
    expect(first.output().replace(/^.*Service default\/web: cannot listen on .*$/gm, '')).not.toContain('"level"');

    expect(await runBerth(environmentFor(otherHome, { BERTH_JOIN: token }), ['agent'])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('has already been used, by edge.example'),
    });
    const options = { home: otherHome, log: testLog, name: 'edge.example', labels: {} };
    const misPinned = { ...parseJoinToken(token), fingerprint: `sha256:${'0'.repeat(64)}` };
    await expect(openEnrolment({ ...options, joinToken: misPinned })).rejects.toThrow('is not the expected cluster');

    // As if the reply to the join had been lost, and then as if the credential had lapsed.
    const { uplink: _, ...pending } = (await readEnrolment(nodeHome)) as Enrolled;
    await saveEnrolment(otherHome, pending);
    const retried = await openEnrolment({ ...options, joinToken: parseJoinToken(token) });
    const { uid = '' } = (await client.get(kinds.Node, pending.name))?.metadata ?? {};
    const busCredential = natsOperatorOf(keys).nodeCredential(pending.name, uid, 0);
    const stale = { ...retried, uplink: { ...retried.uplink, busCredential } };
    await saveEnrolment(otherHome, stale);
    const lapsed = closing(await openUplink(stale, options));
    expect(lapsed.bus.isConnected()).toBe(false);
    await lapsed.bus.connected;
    await lapsed.close();
    expect((await readEnrolment(otherHome))?.uplink?.busCredential.jwt).not.toBe(busCredential.jwt);

    const replica = run(env, 'serve', 'api', '--port', '0');
    const [, replicaAddress = ''] = await replica.waitFor(/api is ready on (\S+)/);
    await expect.poll(async () => (await readEnrolment(nodeHome))?.uplink?.apiAddresses).toContain(replicaAddress);
    await expect.poll(() => readFile(join(nodeHome, 'router', 'routes'), 'utf8')).toContain('127.0.0.1');
    const frozen = [server, replica];
    for (const { child } of frozen) child.kill('SIGSTOP');
    const thaw = () => frozen.map(({ child }) => child.kill('SIGCONT'));
    onTestFinished(() => void thaw());
    await nats.close();
    await first.stop('SIGKILL');
    process.kill(pid, 'SIGKILL');

    const second = run(nodeEnv, 'agent');
    await expect.poll(async () => [0, pid].includes(await answeringPid(httpPort))).toBe(false);
    expect(second.output()).not.toContain('is ready');
    closing(await startSecureNats(keys, { port: nats.port }));
    thaw();
    await second.waitFor(/edge.example is ready/);

    // An agent that is running may hear of its pod's removal before it is cut off.
    const rebootedPid = await answeringPid(httpPort);
    await second.stop('SIGTERM');
    await client.delete(kinds.Node, 'edge.example');
    const unknown = run(nodeEnv, 'agent');
    await unknown.waitFor(/the cluster no longer knows edge.example/);
    await unknown.stop('SIGTERM');
    expect(birthOf(rebootedPid)).toBeDefined();

    const tokenFile = join(otherHome, 'token');
    const request = { subject: 'nodes', access: { case: 'join', value: {} }, lifetimeSeconds: 600 } as const;
    await writeFile(tokenFile, `${(await createClient(TokenService, client.channel).createToken(request)).token}\r\n`);
    const rejoined = run(nodeEnv, 'agent', '--join-file', tokenFile);
    await rejoined.waitFor(/edge.example is ready/);
    await expect.poll(() => birthOf(rebootedPid)).toBeUndefined();

    await client.delete(kinds.Node, 'edge.example');
    await rejoined.waitFor(/the cluster no longer knows edge.example/);
  },
);
