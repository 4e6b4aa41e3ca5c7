import { once } from 'node:events';
import { readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer, text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { startThroughEngine } from '../../../services/agent/disks/tools/file-tools.ts';
import { findEngine } from '../../../services/agent/runtimes/container/engine/discovery.ts';
import { connectEngine } from '../../../services/agent/runtimes/container/engine/engine.ts';
import { runHelper, TOOLS_IMAGE } from '../../../services/agent/runtimes/container/helper.ts';
import { temporaryFolder } from '../../support/services.ts';
import { type Engine, PRODUCT, startEngine } from './engine.ts';
import { notIsolated } from './isolation.ts';
import { forever } from './runtime.fixture.ts';

/** Longer than Docker waits for an ended container's output to be read. */
const STALL_MS = 4_000;

describe.skipIf(notIsolated)('a helper container', () => {
  let engine: Engine;
  beforeAll(async () => {
    engine = await startEngine();
    await engine.makeImage(TOOLS_IMAGE);
  });
  afterAll(() => engine?.close());

  const connect = async (traits = {}) =>
    connectEngine({ ...(await findEngine(engine.socket, {})).engine, ...traits }, '/a/node', forever);

  test.each([
    ["this machine's programs", true],
    ["an image's programs, as in a virtual machine", false],
  ])('runs %s on its folder alone, with input, output and an exit code', async (_which, runsHostPrograms) => {
    const [folder, other] = [await temporaryFolder(), await temporaryFolder()];
    await writeFile(join(other, 'file'), '');
    const script = `tee ${folder}/copy; [ -e ${other} ] || echo hidden >&2; exit 3`;
    const options = { folders: [folder], stdin: true, signal: forever };
    const session = await runHelper(await connect({ runsHostPrograms }), ['sh', '-c', script], options);
    const input = Buffer.alloc(2_000_000, 'all bytes \0\xff', 'latin1');
    session.stdin.end(input);
    const [output, complaint, code] = await Promise.all([
      buffer(session.stdout),
      text(session.stderr),
      session.exitCode,
    ]);
    expect([output.equals(input), complaint, code]).toEqual([true, 'hidden\n', 3]);
    expect([await readdir(folder), await engine.cli('ps', '--all', '--quiet')]).toEqual([['copy'], '']);
  });

  test.runIf(PRODUCT === 'docker')(
    "a file tool's output arrives whole, though its reader stalls near the end",
    async () => {
      const [connected, folder] = [await connect(), await temporaryFolder()];
      const runAsRoot = (command, options) => runHelper(connected, command, options);
      // Some of these fill every buffer on the way, and still let the tool end.
      const sizes = Array.from({ length: 9 }, (_, index) => 1_100_000 + index * 100_000);
      const outcomes = sizes.map(async (size) => {
        const command = ['sh', '-c', `head -c ${size} /dev/zero; echo said >&2; exit 3`];
        const tool = startThroughEngine(runAsRoot, command, { folder }, '/usr/bin:/bin');
        await once(tool.stdout, 'readable');
        await sleep(STALL_MS);
        return { size: (await buffer(tool.stdout)).length, ...(await tool.ended) };
      });
      expect(await Promise.all(outcomes)).toEqual(sizes.map((size) => ({ size, code: 3, stderr: 'said\n' })));
    },
  );

  test("ends when it is abandoned, or when the node's next agent starts one", async () => {
    const abandon = new AbortController();
    const idle = ['sleep', '600'];
    const orphan = await runHelper(await connect(), idle, { folders: [], signal: forever });
    const next = await runHelper(await connect(), idle, { folders: [], signal: abandon.signal });
    expect(await orphan.exitCode).toBe(137);
    abandon.abort();
    expect([await next.exitCode, await engine.cli('ps', '--all', '--quiet')]).toEqual([137, '']);
  });
});
