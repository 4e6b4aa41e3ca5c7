import { createPipe } from '../../../libs/basics/async/pipe.ts';
import { createScope } from '../../../libs/basics/async/wait.ts';
import { type BerthClient, connect } from '../../../libs/client/berth/client.ts';
import { closing, settingsWith } from '../../../test/support/services.ts';
import * as api from '../../api/main.ts';
import { settings } from '../../api/settings.ts';
import type { AgentContext } from '../protocol/join.ts';

export async function all<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const found: Item[] = [];
  for await (const item of items) found.push(item);
  return found;
}

export const logsOf = async (...[client, ...call]: [BerthClient, ...Parameters<BerthClient['logs']>]) =>
  Buffer.concat(await all(client.logs(...call)));

/** A client of one more api replica, which the agent has never talked to. */
export async function anotherReplica(
  context: AgentContext,
  flags: Partial<Record<keyof typeof settings, string>> = {},
) {
  const replica = closing(await api.start(context, settingsWith(settings, { port: '0', ...flags })));
  await replica.ready();
  return closing(await connect({ address: replica.address, token: context.joinToken }));
}

/** A command in a pod, whose output is gathered as it comes. */
export function startExec(client: BerthClient, name: string, command: string[], more: object = {}) {
  const scope = createScope();
  const requests = createPipe<{ event: object }>(scope.signal);
  const seen = { stdout: '', stderr: '' };
  const send = (kind: string, value: unknown) => requests.send({ event: { case: kind, value } });
  void send('start', { name, command, ...more });
  async function read() {
    for await (const { event } of client.pods.exec(requests as never, { signal: scope.signal })) {
      if (event.case === 'exitCode') return { ...seen, code: event.value };
      if (event.case === 'stdout' || event.case === 'stderr') seen[event.case] += Buffer.from(event.value).toString();
    }
  }
  const done = read();
  done.catch(() => {});
  return { seen, done, send, endInput: () => requests.end(), cancel: () => scope.abort() };
}
