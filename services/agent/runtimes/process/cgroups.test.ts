import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { chooseParent } from './cgroup-parent.ts';
import { limitFiles, ranOutOfMemory, usageOf } from './cgroups.ts';

// A machine has its controllers in one version only, so these stand plain files in for the kernel's.
async function tree(files: Record<string, string>): Promise<string> {
  const top = await temporaryFolder();
  for (const [path, content] of Object.entries(files)) {
    await mkdir(join(top, path, '..'), { recursive: true });
    await writeFile(join(top, path), content);
  }
  return top;
}

test.each([
  [
    'the nearest that hands out memory and cpu',
    'cpu memory pids',
    'cpu memory',
    { memory: 'system.slice', cpu: 'system.slice' },
  ],
  ['a farther one when the nearest has no cpu', 'cpu memory', 'memory pids', { memory: '', cpu: '' }],
  ['memory alone when cpu is nowhere', 'memory', 'memory', { memory: 'system.slice' }],
  ['nothing when memory is nowhere', 'pids', '', undefined],
])('version 2 runs go under %s', async (_, atTop, inSlice, expected) => {
  const top = await tree({
    'cgroup.subtree_control': atTop,
    'system.slice/cgroup.subtree_control': inSlice,
    'system.slice/berth.service/cgroup.subtree_control': '',
  });
  const mounts = `22 1 8:1 / / rw - ext4 /dev/sda1 rw\n35 24 0:30 / ${top} rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n`;
  const folders = Object.entries(expected ?? {}).map(([controller, path]) => [controller, join(top, path)]);
  expect(await chooseParent({ mounts, membership: '0::/system.slice/berth.service\n' })).toEqual(
    expected && { version: 2, ...Object.fromEntries(folders) },
  );
});

test('version 2 runs go in the delegated cgroup, once its own process has moved aside', async () => {
  const top = await tree({
    'cgroup.subtree_control': 'cpu memory',
    'pods.service/cgroup.controllers': 'cpu io memory\n',
    'pods.service/cgroup.procs': '4711\n',
  });
  const layout = { mounts: `35 24 0:30 / ${top} rw - cgroup2 cgroup2 rw\n`, membership: '0::/berth.service\n' };
  const pods = join(top, 'pods.service');
  expect(await chooseParent(layout, '/pods.service')).toEqual({ version: 2, memory: pods, cpu: pods });
  expect(await readFile(join(pods, 'init/cgroup.procs'), 'utf8')).toBe('4711');
  expect(await readFile(join(pods, 'cgroup.subtree_control'), 'utf8')).toBe('+memory +cpu');
  await expect(chooseParent(layout, '/gone.service')).rejects.toThrow('does not exist');
});

test('version 1 runs go under the agent’s own cgroups, also when only those are mounted', async () => {
  const top = await tree({ 'memory/tasks': '', 'cpu,cpuacct/box/tasks': '' });
  const mounts = `1 0 0:1 /box ${top}/memory rw - cgroup cgroup rw,memory\n2 0 0:2 / ${top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct`;
  const cpu = `${top}/cpu,cpuacct/box`;
  expect(await chooseParent({ mounts, membership: '4:memory:/box\n3:cpuset:/\n2:cpu,cpuacct:/box\n0::/\n' })).toEqual({
    version: 1,
    memory: `${top}/memory`,
    cpu,
    cpuacct: cpu,
  });
});

test('version 2 limits, usage and kills use the kernel’s files', async () => {
  const memory = await tree({
    'memory.current': '5000\n',
    'memory.stat': 'active_file 7\ninactive_file 1000\n',
    'cpu.stat': 'usage_usec 2500\nuser_usec 1\n',
    'memory.events': 'oom 1\noom_kill 1\n',
  });
  const cgroup = { version: 2, memory, cpu: memory } as const;
  const values = (cpuLimitMilli: number, memoryLimitBytes: number) =>
    limitFiles(cgroup, { cpuRequestMilli: cpuLimitMilli, cpuLimitMilli, memoryLimitBytes }).map((pair) =>
      pair.join(' ').slice(memory.length),
    );
  expect(values(250, 4096)).toEqual(['/memory.max 4096', '/cpu.max 25000 100000', '/cpu.weight 25']);
  expect(values(0, 0)).toEqual(['/memory.max max', '/cpu.max max 100000', '/cpu.weight 1']);
  expect(values(1, 0)[1]).toBe('/cpu.max 1000 100000');
  expect(await usageOf(cgroup)).toEqual({ cpuMs: 2.5, memoryBytes: 4000 });
  expect(await ranOutOfMemory(cgroup)).toBe(true);
});
