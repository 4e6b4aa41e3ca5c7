import { join } from 'node:path';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { resolveSettings } from '../../../libs/basics/process/settings.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import { releaseCopies } from '../disks/copies/copies.ts';
import { removePodNetwork } from '../network/open-network.ts';
import { settings as table } from '../settings.ts';
import { namesIn } from '../system/paths.ts';
import { nodeFactsOf } from './machine.ts';
import { agentsFolder, openNode } from './open-node.ts';

// For `berth down`, which must stop the pods that an agent has left running.

function unreachable(): never {
  throw new BerthError('Unavailable', 'Berth is not running');
}

const NO_API: Channel = { unary: async () => unreachable(), stream: unreachable, close() {} };

/** Stops the pods of a node whose agent is not running, so that its next agent runs them again. */
export async function stopPodsOf(nodeName: string, home: string, log: Logger): Promise<void> {
  const folder = join(agentsFolder(home), nodeName);
  if ((await namesIn(join(folder, 'pods'))).length === 0) return releaseCopies(folder);
  const settings = { ...resolveSettings(table), nodeName, stopDelay: 0 };
  const facts = nodeFactsOf(settings, { host: '127.0.0.1', home });
  const opened = await openNode({ ...facts, folder, api: NO_API, log, settings, report() {} });
  await opened.pods.suspendAll().finally(opened.close);
  await releaseCopies(folder);
}

/** The same for every node in `home`, whose pod network is then removed. No agent may be running there. */
export async function stopLeftoverPods(home: string, log: Logger): Promise<void> {
  await Promise.all((await namesIn(agentsFolder(home))).map((nodeName) => stopPodsOf(nodeName, home, log)));
  await removePodNetwork(home);
}
