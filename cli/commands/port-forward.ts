import { once } from 'node:events';
import { type AddressInfo, createServer, isIP, type Server, type Socket } from 'node:net';
import type { Command } from 'commander';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { BerthError, errnoOf, messageOf, refuse } from '../../libs/basics/errors/berth-error.ts';
import { joinHostPort } from '../../libs/basics/net/address.ts';
import { LOOPBACK } from '../../libs/basics/net/listeners.ts';
import { quote } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import type { AnyObject } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { withClient } from '../connection/session.ts';
import { referenceOf } from '../objects/targets.ts';
import { addExamples, addNamespaceOption } from '../options/common.ts';
import { choosePod, fetchTarget, parsePodTarget, podsOf, preferredPod } from '../pods/choose.ts';
import { forwardConnection, parseForward, resolvePort } from '../pods/port-forward.ts';

/** Keeps using one pod until a connection to it fails, then switches to the preferred pod. */
function createForwarder(client: BerthClient, object: AnyObject, first: Pod) {
  let current = first;
  return async function forward(socket: Socket, remote: string): Promise<void> {
    let started = false;
    const onStart = (): void => {
      started = true;
    };
    const carryTo = (pod: Pod): Promise<void> =>
      forwardConnection(client, socket, { pod, port: resolvePort(object, pod, remote).ofPod, onStart });
    const tried = current;
    try {
      await carryTo(tried);
    } catch (error) {
      const next = started ? tried : preferredPod(await podsOf(client, object));
      if (metaOf(next).uid === metaOf(tried).uid || socket.destroyed) throw error;
      if (metaOf(next).uid !== metaOf(current).uid) console.error(`Now using ${referenceOf(next)}`);
      current = next;
      await carryTo(next);
    }
  };
}

async function listen(server: Server, host: string, port: number): Promise<string> {
  await once(server.listen(port, host), 'listening').catch((cause) => {
    const reason = errnoOf(cause) === 'EADDRINUSE' ? 'another program is using that port' : messageOf(cause);
    const message = `cannot listen on ${joinHostPort(host, port)}: ${reason}; write LOCAL:REMOTE, or :REMOTE for any free port`;
    throw new BerthError('FailedPrecondition', message, { cause });
  });
  return joinHostPort(host, (server.address() as AddressInfo).port);
}

async function portForward(
  word: string,
  ports: string[],
  { namespace, address }: { namespace: string; address: string },
  command: Command,
): Promise<void> {
  const target = parsePodTarget(word, command);
  const forwards = ports.map(
    (text) => parseForward(text) ?? command.error(`error: ${quote(text)} must be [LOCAL:]REMOTE, such as 8080:80`),
  );
  const hosts = address.split(',').map((host) => (host === 'localhost' ? LOOPBACK : host));
  for (const host of hosts) if (!isIP(host)) command.error(`error: --address takes IP addresses, not ${quote(host)}`);

  await withClient(async (client) => {
    const object = await fetchTarget(client, target, namespace);
    const pod = await choosePod(client, object);
    const resolved = forwards.map((each) => ({ ...each, ...resolvePort(object, pod, each.remote) }));
    const phase = pod.status?.phase || 'Pending';
    if (phase !== 'Running') refuse(`${referenceOf(pod)} is ${phase}, not Running`);
    const forward = createForwarder(client, object, pod);
    const servers: Server[] = [];
    try {
      for (const { local, remote, own, ofPod } of resolved) {
        for (const host of hosts) {
          const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
            socket.on('error', () => {});
            forward(socket, remote).catch((error) => {
              console.error(`warning: ${messageOf(error)}`);
              if (!socket.destroyed) socket.resetAndDestroy();
            });
          });
          servers.push(server);
          console.log(`Forwarding from ${await listen(server, host, local ?? own)} -> ${ofPod}`);
        }
      }
      await Promise.all(servers.map((server) => once(server, 'close')));
    } finally {
      for (const server of servers) server.close();
    }
  });
}

export function register(program: Command): void {
  const command = program
    .command('port-forward')
    .description("Reach a pod's TCP ports from this machine, until Ctrl-C.")
    .argument('<pod>', 'POD, or KIND/NAME for one pod of a workload or Service')
    .argument(
      '<ports...>',
      '[LOCAL:]REMOTE; REMOTE is a name or number in the manifest, and :REMOTE picks a free LOCAL',
    )
    .option('--address <ips>', 'where to listen, with commas between; whoever can connect reaches the pod', LOOPBACK)
    .action(portForward);
  addNamespaceOption(command);
  addExamples(command, 'berth port-forward db-0 5432', 'berth port-forward service/web 8080:80');
}
