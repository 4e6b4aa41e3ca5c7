import { Command } from 'commander';
import { packageVersion } from '../libs/basics/process/version.ts';
import { addExamples } from './options/common.ts';
import { addContextOption } from './options/context.ts';

/** The headings and the order of `berth --help`. To add a command, write commands/NAME.ts and list its name here. */
const COMMANDS = {
  Objects: 'apply get describe delete scale resize rollout reschedule events',
  Placement: 'why plan simulate',
  'Inside pods': 'logs exec attach port-forward send top',
  'Nodes and their disks': 'node network volume run operation',
  Apps: 'app config releases rollback addon git-credential',
  'Running Berth': 'up down agent server serve provision doctor backup restore audit',
  Access: 'login context token cluster dashboard completion complete',
};

/** Each file in commands/ is named after its command and exports this. */
interface CommandModule {
  register(program: Command): void;
}

/** Loads only the command that was asked for, which keeps start-up short. For help or an unknown name it loads all. */
export async function createProgram(asked?: string): Promise<Command> {
  const program = new Command('berth')
    .description('Runs services, databases and fleet jobs on machines you own.')
    .version(packageVersion())
    .enablePositionalOptions()
    .exitOverride();
  const all = Object.entries(COMMANDS).flatMap(([group, names]) => names.split(' ').map((name) => ({ group, name })));
  const wanted = all.filter(({ name }) => name === asked);
  for (const { group, name } of wanted.length > 0 ? wanted : all) {
    const command: CommandModule = await import(`./commands/${name}.ts`);
    command.register(program.commandsGroup(`${group}:`));
  }
  addContextOption(program);
  return addExamples(program, 'berth up --detach', 'berth apply -f shop.yaml --wait', 'berth node drain --help');
}
