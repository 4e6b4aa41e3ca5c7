import { open } from 'node:fs/promises';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import { escapeUnsafe } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { type AddonScripts, addonScripts, shell } from '../../libs/model/apps/addon-scripts.ts';
import { addonNames } from '../../libs/model/apps/addon-types.ts';
import { isReady } from '../../libs/model/pods/pod-record.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { deadlineIn, follow } from '../objects/follow.ts';
import { fetchObject, type NamespacedName } from '../objects/targets.ts';
import { cannotRead, writeOutput } from '../output/file.ts';
import { write } from '../output/write.ts';

const STDERR_MAX_LENGTH = 4_000;

/** Runs the database's own tool in its pod, so that the versions match and this machine needs no tools. */
async function* execInAddon(
  client: BerthClient,
  target: NamespacedName,
  command: string[],
  input?: AsyncIterable<Uint8Array>,
): AsyncIterable<Uint8Array> {
  async function* requests() {
    const start = { ...target, name: addonNames.pod(target.name), command, stdin: input !== undefined };
    yield { event: { case: 'start' as const, value: start } };
    for await (const value of input ?? []) yield { event: { case: 'stdin' as const, value } };
  }
  let stderr = '';
  for await (const { event } of client.pods.exec(requests())) {
    if (event.case === 'stdout') yield event.value;
    else if (event.case === 'stderr') stderr = (stderr + Buffer.from(event.value)).slice(-STDERR_MAX_LENGTH);
    else if (event.case === 'exitCode' && event.value === 0) return;
  }
  refuse(escapeUnsafe(stderr.trim()) || "the server's tool ended without finishing");
}

async function scriptsOf(
  client: BerthClient,
  target: NamespacedName,
): Promise<AddonScripts & { dump: string; load: string }> {
  const type = (await fetchObject(client, kinds.Addon, target)).spec?.type ?? '';
  const scripts = addonScripts.get(type);
  if (scripts?.dump && scripts.load) return { ...scripts, dump: scripts.dump, load: scripts.load };
  refuse(`a ${type} add-on cannot be exported or imported`);
}

/** An existing file is replaced only once the dump is complete. "-" is standard output. */
export async function exportData(client: BerthClient, target: NamespacedName, path: string): Promise<void> {
  const dump = execInAddon(client, target, shell((await scriptsOf(client, target)).dump));
  if (path !== '-') return writeOutput(path, dump);
  for await (const piece of dump) await write(process.stdout, piece);
}

async function restart(client: BerthClient, { namespace, name }: NamespacedName, timeoutMs: number): Promise<void> {
  const pod = addonNames.pod(name);
  const before = (await client.get(kinds.Pod, pod, namespace))?.metadata?.uid;
  await client.delete(kinds.Pod, pod, { namespace });
  const filter = { namespace, name: pod, signal: deadlineIn(timeoutMs) };
  for await (const changes of follow(client, kinds.Pod, filter)) {
    if (changes.some(({ object }) => object.metadata?.uid !== before && isReady(object.status))) return;
  }
  const message = `the data is in place, but ${name} has not started again; see "berth logs ${pod}"`;
  throw new BerthError('DeadlineExceeded', message);
}

export async function importData(
  client: BerthClient,
  target: NamespacedName,
  path: string,
  timeoutMs: number,
): Promise<void> {
  const { load, loadNeedsRestart } = await scriptsOf(client, target);
  const file = await open(path).catch(cannotRead(path));
  try {
    const stats = await file.stat();
    if (!stats.isFile() || stats.size === 0) cannotRead(path)('it must be a file that is not empty');
    const input = file.createReadStream({ autoClose: false });
    for await (const _progress of execInAddon(client, target, shell(load, String(stats.size)), input));
  } finally {
    await file.close();
  }
  if (loadNeedsRestart) await restart(client, target, timeoutMs);
}
