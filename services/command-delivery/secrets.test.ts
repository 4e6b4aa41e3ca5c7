import { expect, test } from 'vitest';
import { StepSecretService } from '../../gen/berth/internal/v1/commands_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import { type Channel, createClient } from '../../libs/transport/rpc/client.ts';
import { APPEND, rows, script, startFleet, untilRows } from './delivery.fixture.ts';

const MINT = { name: 'mint', nodes: ['n1'], ...script('echo key-$((4000 + 242))'), secretOutput: true };
const USE = { name: 'use', nodes: ['n2'], ...script(`[ $BERTH_INPUT = key-$((4243 - 1)) ]; ${APPEND}`) };

const refusing =
  (refuses: (method: string) => boolean) =>
  (channel: Channel): Channel => ({
    ...channel,
    unary: (method, request, options) =>
      refuses(method.name)
        ? Promise.reject(new BerthError('Unavailable', 'api is away'))
        : channel.unary(method, request, options),
  });

test('a secret output never crosses the bus, and only a node that is running the next step can fetch it', async () => {
  let overheard = '';
  const wrapBus = (bus: Bus): Bus => ({
    ...bus,
    subscribe: (pattern, handler) =>
      bus.subscribe(pattern, (message) => {
        overheard += Buffer.from(message.data).toString('latin1');
        return handler(message);
      }),
  });
  let [reports, inputIsAway] = [0, true];
  const wrapApi = refusing((method) => (method === 'SendReport' ? ++reports === 1 : inputIsAway));
  const fleet = await startFleet({ nodes: 2, wrapBus, wrapApi });
  const { operation } = await fleet.submit({ nodes: [], steps: [MINT, { name: 'skipped', ...script('true') }, USE] });
  await untilRows(fleet, ['n1 Succeeded', 'n2 Running']);

  const attempt = { operation: operation?.metadata?.uid, step: 'use', number: 1 };
  const fetched = createClient(StepSecretService, fleet.channel).getInput({ node: 'n1', attempt });
  await expect(fetched).rejects.toThrow('n1 is not running that step');
  await fleet.replaceLeader();
  inputIsAway = false;
  expect(rows(await fleet.ended())).toEqual(['n1 Succeeded', 'n2 Succeeded']);
  expect(await fleet.lines()).toEqual([0, 1]);
  expect(overheard).toContain('key-$((4243 - 1))');
  expect(overheard).not.toContain('key-4242');
});

test('a step whose secret input cannot be fetched is not run without it', async () => {
  const fleet = await startFleet({ nodes: 2, wrapApi: refusing((method) => method === 'GetInput') });
  const ended = await fleet.run({ steps: [MINT, { ...USE, ...script(APPEND), timeoutSeconds: 1, expirySeconds: 60 }] });
  expect(rows(ended)).toEqual(['n1 Succeeded', 'n2 Failed NoInput']);
  expect(ended.results.at(-1)?.message).toContain('api is away');
  expect(await fleet.lines()).toEqual([0, 0]);
});
