import { describe, expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { idle, setManifest } from '../../support/volumes.ts';
import { notIsolated, succeed } from '../fleet/machines.ts';
import { CONTROL_PLANE, useFleet } from './fleet.ts';

describe.skipIf(notIsolated)("an operator's commands", () => {
  const fleet = useFleet({ subnet: 29, nodes: ['n1', 'n2'], env: { BERTH_NODE_UNKNOWN_AFTER: '5s' } });
  const run = (...args: string[]) => fleet().machine(CONTROL_PLANE).berth(args);
  const berth = (...args: string[]) => succeed(run(...args));
  const claim = () => fleet().client.get(kinds.PersistentVolumeClaim, 'data-db-0');

  test('give a volume a replica, show its age, and fail over to it after saying what is lost', async () => {
    await fleet().apply(setManifest('db', idle));
    await expect.poll(async () => (await claim())?.status?.phase).toBe('Bound');
    const from = (await claim())?.status?.node ?? '';
    const to = from === 'n1' ? 'n2' : 'n1';

    const tooMany = await run('volume', 'copies', 'data-db-0', '3');
    expect(tooMany).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/short of copies.*there is no other node/),
    });
    expect(await berth('volume', 'copies', 'data-db-0', '2')).toBe('persistentvolumeclaim/data-db-0 has 2 copies');
    expect(await berth('describe', 'pvc', 'data-db-0')).toMatch(
      new RegExp(`Copies \\(2 of 2\\):\\n.*\\n +${from} +Primary.*\\n +${to} +Replica +Current +\\d+s `),
    );
    expect(await berth('node', 'disks', to)).toContain('1 replica, 1 clone');
    expect(await berth('volume', 'failover', 'data-db-0', '--dry-run')).toContain(`moves to ${to} and loses nothing`);

    await fleet().replicated('data-db-0');
    await fleet().powerOff(from);
    await expect
      .poll(async () => (await claim())?.status?.conditions[0]?.message)
      .toContain('"berth volume failover data-db-0 -n default" promotes a replica');
    expect((await run('volume', 'failover', 'data-db-0')).stderr).toContain('say so with --node-is-gone');
    const lines = (await berth('volume', 'failover', 'data-db-0', '--node-is-gone')).split('\n');
    expect(lines).toEqual([
      expect.stringMatching(new RegExp(`^The replica of data-db-0 on ${to} is \\d+s old`)),
      expect.stringContaining(`written on ${from} since then is lost`),
      `data-db-0 failed over to ${to}`,
      expect.stringMatching(/kept as the volume \S+-diverged-.*berth delete pv/),
    ]);
    const listed = await berth('volume', 'list');
    expect(listed).toMatch(new RegExp(`<none> .* ${from} .*Released.*diverged from pvc-`));
    expect(listed).toMatch(new RegExp(`data-db-0 .* ${to} .* 1 missing +never +never`));
  });
});
