import type { Command } from 'commander';
import { sleep } from '../../libs/basics/async/wait.ts';
import type { Kind } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { candidatesFor } from '../completion/candidates.ts';
import { withClient } from '../connection/session.ts';
import { commandNameIn } from '../options/early.ts';
import { createProgram } from '../program.ts';

/** A Tab must not hang the shell while the cluster is unreachable. */
const LOOKUP_TIMEOUT_MS = 3_000;

function listNames(kind: Kind, namespace: string): Promise<string[]> {
  const listed = withClient((client) => client.list(kind, kind.namespaced ? { namespace } : {}));
  const objects = Promise.race([listed.catch(() => []), sleep(LOOKUP_TIMEOUT_MS).then(() => [])]);
  return objects.then((each) => each.map((object) => metaOf(object).name));
}

async function printCandidates(words: string[]): Promise<void> {
  const program = await createProgram(commandNameIn(words.slice(0, -1)));
  const namespace = process.env.BERTH_NAMESPACE || undefined;
  const candidates = await candidatesFor(words, { program, listNames, namespace });
  process.stdout.write(candidates.map((candidate) => `${candidate}\n`).join(''), () => process.exit());
}

export function register(program: Command): void {
  program
    .command('complete', { hidden: true })
    .description('Print what the last word could become. The scripts of "berth completion" call this.')
    .argument('[words...]')
    .action(printCandidates);
}
