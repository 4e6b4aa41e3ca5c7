import type { Command } from 'commander';
import { withClient } from '../connection/session.ts';
import { addExamples, addNamespaceOption } from '../options/common.ts';
import { addContainerOption, type ContainerChoice, choosePodAndContainer, parsePodTarget } from '../pods/choose.ts';
import { interact, type StdioOptions, stdioFor } from '../pods/interact.ts';

type Options = ContainerChoice & StdioOptions;

async function attach(word: string, options: Options, command: Command): Promise<void> {
  const target = parsePodTarget(word, command);
  process.exitCode = await withClient(async (client) => {
    const start = { ...(await choosePodAndContainer(client, target, options)), ...stdioFor(options) };
    const keys = start.stdin && start.terminal ? 'Ctrl-P then Ctrl-Q' : 'Ctrl-C';
    const onStart = (): void => console.error(`Attached to container ${start.container}. ${keys} detaches.`);
    return interact<typeof start>(client.pods.attach, start, { detachable: true, onStart });
  });
}

export function register(program: Command): void {
  const command = program
    .command('attach')
    .description("Connect to a container's main process, and leave it running on detaching.")
    .argument('<pod>', 'POD, or KIND/NAME for one pod of a workload or Service')
    .option('-i, --stdin', 'pass this input to it; the container needs "stdin: true"')
    .option('-t, --tty', 'use its terminal; the container needs "tty: true"')
    .action(attach);
  for (const add of [addContainerOption, addNamespaceOption]) add(command);
  addExamples(command, 'berth attach -it console');
}
