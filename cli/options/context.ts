import { type Command, Option } from 'commander';
import { currentContext, LOCAL_CONTEXT } from '../../libs/client/berth/contexts.ts';

/** The commands without --context: they run Berth, need no cluster, or take a context as an argument. */
const NOT_CLIENTS = new Set(
  'agent complete completion context down login provision restore serve simulate up'.split(' '),
);
const OVERRULED_VARIABLES = ['BERTH_ADDRESS', 'BERTH_TOKEN', 'BERTH_CA'];

function addToLeaves(command: Command): void {
  if (command.commands.length > 0) command.commands.forEach(addToLeaves);
  else command.addOption(new Option('--context <name>', 'the cluster to use; see "berth context" ($BERTH_CONTEXT)'));
}

/** Gives every client command --context, which sets $BERTH_CONTEXT and so applies wherever the command connects. */
export function addContextOption(program: Command): void {
  for (const command of program.commands) if (!NOT_CLIENTS.has(command.name())) addToLeaves(command);
  program.hook('preAction', (_program, command) => {
    const { context } = command.optsWithGlobals<{ context?: string }>();
    if (context === undefined) return;
    // An empty name usually comes from an unset shell variable. Falling back would act on some other cluster.
    if (context === '') command.error('error: --context needs a name');
    for (const variable of OVERRULED_VARIABLES) delete process.env[variable];
    process.env.BERTH_CONTEXT = context;
  });
}

export function warnOfVariables(): void {
  for (const variable of [...OVERRULED_VARIABLES, 'BERTH_CONTEXT']) {
    if (process.env[variable]) console.error(`warning: $${variable} is set, and comes before the current context`);
  }
}

/** Warns a user who starts a cluster here that the next command will go to another one. */
export async function warnOfOtherContext(home: string): Promise<void> {
  const name = process.env.BERTH_CONTEXT || (await currentContext(home));
  if (name === LOCAL_CONTEXT) return;
  console.error(`warning: commands go to the context ${name}; "berth context use local" points them at this cluster`);
}
