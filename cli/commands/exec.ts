import type { Command } from 'commander';
import { withClient } from '../connection/session.ts';
import { addExamples, addNamespaceOption } from '../options/common.ts';
import { addContainerOption, type ContainerChoice, choosePodAndContainer, parsePodTarget } from '../pods/choose.ts';
import { interact, type StdioOptions, stdioFor } from '../pods/interact.ts';

type Options = ContainerChoice & StdioOptions;

async function exec(word: string, words: string[], options: Options, command: Command): Promise<void> {
  // Without "--", an option meant for the command, such as -c or -n, would be taken for one of ours.
  if (process.argv.at(-words.length - 1) !== '--')
    command.error('error: put the command after "--": exec POD -- ls -l');
  const target = parsePodTarget(word, command);
  process.exitCode = await withClient(async (client) => {
    const start = { ...(await choosePodAndContainer(client, target, options)), command: words, ...stdioFor(options) };
    return interact<typeof start>(client.pods.exec, start);
  });
}

export function register(program: Command): void {
  const command = program
    .command('exec')
    .description("Run a command in a container, and exit with the command's code.")
    .usage('[options] <pod> -- <command...>')
    .argument('<pod>', 'POD, or KIND/NAME for one pod of a workload or Service')
    .argument('<command...>', 'the program and its arguments; no shell reads them')
    .option('-i, --stdin', 'pass this input to the command')
    .option('-t, --tty', 'give the command a terminal')
    .action(exec);
  for (const add of [addContainerOption, addNamespaceOption]) add(command);
  addExamples(command, 'berth exec -it deployment/web -- sh', 'berth exec -i db-0 -- psql shop < dump.sql');
}
