import { randomBytes } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { EnrolmentService, UplinkService } from '../../../gen/berth/internal/v1/enrolment_pb.ts';
import { TokenService } from '../../../gen/berth/v1/token_service_pb.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { connect } from '../../../libs/client/berth/client.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { connectControlPlaneBus } from '../../../libs/transport/bus/control-plane-bus.ts';
import { connectNatsBus } from '../../../libs/transport/bus/nats-bus.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { parseJoinToken } from '../../../libs/transport/trust/join-token.ts';
import { startSecureNats } from '../../../test/support/secure-nats.ts';
import { lacks } from '../../../test/support/servers.ts';
import { closing, testLog as log, settingsWith, startTestServices, testKeys } from '../../../test/support/services.ts';
import { startApi } from '../api.fixture.ts';
import { start } from '../main.ts';
import { settings } from '../settings.ts';

const noNats = await lacks('nats');
const DAY_MS = 86_400_000;
const REFUSED = { code: 'Unauthenticated' };
const nodeTokenFor = (name: string): string => `node/${name}:${randomBytes(32).toString('base64url')}`;

/** Two api replicas on a NATS in operator mode. */
async function startReplicas() {
  const keys = await testKeys;
  const nats = closing(await startSecureNats(keys));
  const bus = closing(await connectControlPlaneBus({ url: nats.url, keys, log }));
  const { context } = await startTestServices({ bus });

  async function startReplica() {
    const api = closing(await start(context, settingsWith(settings, { port: '0' })));
    await api.ready();
    const client = closing(await connect({ home: context.home, address: api.address }));
    const tokens = createClient(TokenService, client.channel);
    return {
      address: api.address,
      client,
      tokens,
      async issue(uses = 1) {
        const access = { case: 'join', value: { uses } } as const;
        return parseJoinToken((await tokens.createToken({ subject: 'nodes', access, lifetimeSeconds: 3_600 })).token);
      },
      async enrol({ bearer }: { bearer: string }, name: string, nodeToken = nodeTokenFor(name)) {
        await createClient(EnrolmentService, client.channel).enrol({ node: { name }, nodeToken }, { token: bearer });
        return createClient(UplinkService, client.channel).getUplink({}, { token: nodeToken });
      },
    };
  }
  return { keys, nats, first: await startReplica(), second: await startReplica() };
}

describe.skipIf(noNats)('join tokens', () => {
  test('a token enrols as many machines as it may, whatever the race, and says why it refuses the rest', async () => {
    const { first, second } = await startReplicas();
    const names = async () => (await first.client.list(kinds.Node)).map(({ metadata }) => metadata?.name);
    async function race(token: { bearer: string }, racers: string[]): Promise<string[]> {
      const outcomes = racers.map(async (name, index): Promise<string> => {
        const nodeToken = nodeTokenFor(name);
        while (true) {
          const outcome = await (index % 2 ? first : second).enrol(token, name, nodeToken).catch((error) => error);
          if (outcome.code !== 'Aborted') return outcome instanceof Error ? messageOf(outcome) : 'joined';
        }
      });
      return (await Promise.all(outcomes)).map((outcome) => outcome.replace(/;.*/, '')).sort();
    }

    const once = await first.issue();
    expect(once.addresses.split(',')).toEqual([first.address, second.address]);
    const outcomes = await race(once, ['a', 'b', 'c', 'd']);
    const [winner] = await names();
    expect(outcomes).toEqual(['joined', ...Array(3).fill(`the join token has already been used, by ${winner}`)]);

    const thrice = await first.issue(3);
    expect(await race(thrice, ['x', 'x'])).toEqual(['a node named x has already joined', 'joined']);
    const spent = 'the join token has already been used, all 3 times';
    expect(await race(thrice, ['e', 'f', 'g', 'h'])).toEqual(['joined', 'joined', spent, spent]);
    expect(await names()).toHaveLength(4);

    const retried = await first.issue();
    const nodeToken = nodeTokenFor('declared');
    await first.client.apply([
      create(kinds.Node.schema, { metadata: { name: 'declared' }, spec: { unschedulable: true } }),
    ]);
    await expect(first.enrol(retried, 'a b')).rejects.toMatchObject({ code: 'InvalidArgument' });
    await expect(first.enrol(retried, 'declared', `admin/1:${'x'.repeat(43)}`)).rejects.toThrow("in that node's name");
    await expect(first.client.resources.list({ kind: 'Secret' }, { token: retried.bearer })).rejects.toMatchObject(
      REFUSED,
    );
    const { busJwt } = await first.enrol(retried, 'declared', nodeToken);
    expect(await second.enrol(retried, 'declared', nodeToken)).toMatchObject({ busJwt });
    expect(await first.client.get(kinds.Node, 'declared')).toMatchObject({ spec: { unschedulable: true } });
    await expect(first.enrol({ bearer: nodeToken }, 'other')).rejects.toMatchObject(REFUSED);

    const late = await first.issue();
    vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + DAY_MS });
    onTestFinished(() => void vi.useRealTimers());
    await expect(first.enrol(late, 'late')).rejects.toThrow('the join token expired at');
    vi.setSystemTime(Date.now() + 7 * DAY_MS);
    await first.issue();
    expect((await first.tokens.listTokens({})).tokens.filter(({ join }) => join)).toHaveLength(1);
    await expect(first.enrol(late, 'late')).rejects.toThrow('revoked, or is long expired');
  });

  test('deleting a node cuts it off the bus for good: across a wipe of NATS, and when its name is taken again', async () => {
    const { keys, nats, first, second } = await startReplicas();
    const token = await first.issue(3);
    async function join(name: string) {
      const { gateways, authority, busJwt: jwt, busSeed: seed } = await first.enrol(token, name);
      const access = { url: gateways?.busUrls.join() ?? '', authority, credential: { jwt, seed }, log };
      const dial = async () => closing(await connectNatsBus(access));
      return { dial, bus: await dial() };
    }
    const [kept, deleted] = [await join('kept'), await join('deleted')];

    await second.client.delete(kinds.Node, 'deleted');
    await expect.poll(deleted.bus.isConnected).toBe(false);
    expect(kept.bus.isConnected()).toBe(true);
    const successor = await join('deleted');
    await expect(deleted.dial()).rejects.toMatchObject(REFUSED);

    await nats.close();
    await expect.poll(kept.bus.isConnected).toBe(false);
    closing(await startSecureNats(keys, { port: nats.port }));
    await expect(deleted.dial()).rejects.toMatchObject(REFUSED);
    await expect.poll(() => kept.bus.isConnected() && successor.bus.isConnected()).toBe(true);
    await expect(deleted.dial()).rejects.toMatchObject(REFUSED);
  });
});

test('a cluster without NATS makes no join token, and says what it needs', async () => {
  const tokens = createClient(TokenService, (await startApi()).client.channel);
  const request = { subject: 'nodes', access: { case: 'join', value: {} }, lifetimeSeconds: 60 } as const;
  await expect(tokens.createToken(request)).rejects.toThrow('berth up --listen');
  await expect(tokens.createToken({ ...request, lifetimeSeconds: 0 })).rejects.toThrow('must expire');
});
