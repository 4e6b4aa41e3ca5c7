import { constants } from 'node:os';
import type { PodTask } from '../../../gen/berth/internal/v1/pod_access_pb.ts';
import type { LogsRequest } from '../../../gen/berth/v1/pod_service_pb.ts';
import { BerthError, invalid, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../libs/basics/text/wording.ts';
import type { LocalContainer, LocalNode } from '../node/local-node.ts';
import type { Instance } from '../runtimes/runtime.ts';
import type { Tunnel } from './answer.ts';
import { forwardPort, relaySession } from './relay.ts';
import { writeFileInContainer } from './write-file.ts';

async function sendLogs(container: LocalContainer, request: LogsRequest, tunnel: Tunnel): Promise<number> {
  const { follow, previous, tailLines } = request;
  const run = previous ? container.previousRun : container.run;
  if (run === undefined || container.runtime === undefined) {
    refuse(`container ${container.name} ${previous ? 'has no previous run' : 'has not started yet'}`);
  }
  for await (const data of container.runtime.logs(run, { follow, tailLines, signal: tunnel.signal })) {
    await tunnel.send({ case: 'stdout', value: data });
  }
  return 0;
}

function running({ name, instance }: LocalContainer): Instance {
  return instance ?? refuse(`container ${name} is not running`);
}

function isSignal(name: string): name is NodeJS.Signals {
  return Object.hasOwn(constants.signals, name);
}

/** Does what a session was opened for, and resolves to its exit code. */
export async function performTask(node: LocalNode, task: PodTask, tunnel: Tunnel): Promise<number> {
  const { work } = task;
  const { signal } = tunnel;
  const pod = node.pods.find(task.namespace, task.name);
  if (pod?.uid !== task.uid) refuse(`pod ${task.name} has not reached node ${node.name} yet, or has left it`);
  if (work.case === 'forwardPort') return forwardPort(pod, work.value, tunnel);
  const container = pod.container(task.container);
  if (container === undefined) throw new BerthError('NotFound', `pod ${pod.name} has no container ${task.container}`);

  switch (work.case) {
    case 'logs':
      return sendLogs(container, work.value, tunnel);
    case 'exec': {
      const { command, stdin, terminal } = work.value;
      return relaySession(await running(container).exec(command, { stdin, terminal, signal }), tunnel);
    }
    case 'attach': {
      const { stdin, terminal } = work.value;
      return relaySession(await running(container).attach({ stdin, terminal, signal }), tunnel);
    }
    case 'signal':
      if (!isSignal(work.value)) invalid(`node ${node.name} has no signal ${quote(work.value)}`);
      await running(container).signal(work.value);
      return 0;
    case 'file': {
      const target = { spec: pod.spec, container: container.name, instance: running(container) };
      await writeFileInContainer(target, work.value, signal);
      return 0;
    }
    default:
      throw new BerthError('Unimplemented', `the agent on node ${node.name} is too old to do this`);
  }
}
