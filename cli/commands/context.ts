import type { Command } from 'commander';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { homeOf } from '../../libs/basics/process/home.ts';
import { deleteContext, LOCAL_CONTEXT, savedContexts, useContext } from '../../libs/client/berth/contexts.ts';
import { chosenContext, findCluster } from '../../libs/client/berth/find-cluster.ts';
import { fingerprintOf } from '../../libs/transport/trust/pinning.ts';
import { addExamples, formatOption } from '../options/common.ts';
import { warnOfVariables } from '../options/context.ts';
import { formatTable } from '../output/table.ts';

async function list({ output }: { output?: string }): Promise<void> {
  const home = homeOf();
  const chosen = await chosenContext({ home });
  const describe = async (name: string) => {
    // A context that cannot be read is still listed, so that the user can delete it.
    const access = await findCluster({ home, context: name }).catch((error) => {
      if (!(error instanceof BerthError)) throw error;
      if (name !== LOCAL_CONTEXT) console.error(`warning: ${error.message}`);
    });
    const fingerprint = access?.ca ? fingerprintOf(access.ca) : '';
    return { name, current: name === chosen, address: access?.address ?? '', fingerprint };
  };
  const items = await Promise.all([LOCAL_CONTEXT, ...(await savedContexts(home))].map(describe));
  const rows = items.map(({ name, current, address }) => [current ? '*' : '', name, address || '<none>']);
  if (output === 'json') console.log(JSON.stringify({ items }, undefined, 2));
  else process.stdout.write(formatTable(['CURRENT', 'NAME', 'ADDRESS'], rows));
  warnOfVariables();
}

async function show(context: string | undefined): Promise<void> {
  const { address, ca } = await findCluster({ context });
  console.log(`Context: ${(await chosenContext({ context })) ?? 'none; $BERTH_ADDRESS is set'}`);
  console.log(`Address: ${address}`);
  console.log(`CA:      ${ca ? fingerprintOf(ca) : 'none; on loopback the server proves that it knows the token'}`);
}

export function register(program: Command): void {
  const context = program
    .command('context')
    .summary('List the clusters you have logged in to, and choose one.')
    .description(
      `A context is a cluster's address and CA with your token, as "berth login" saved them. "${LOCAL_CONTEXT}" is ` +
        'the cluster that runs from $BERTH_HOME. A command uses the first there is of --context, $BERTH_ADDRESS, ' +
        `$BERTH_CONTEXT, the current context and "${LOCAL_CONTEXT}".`,
    );
  addExamples(context, 'berth context list', 'berth context use prod', 'berth --context local get pods');

  const listing = context
    .command('list')
    .description('List the contexts.')
    .addOption(formatOption('in place of a table'))
    .action(list);
  addExamples(listing, 'berth context list');

  const showing = context
    .command('show')
    .description("Print a cluster's address and the fingerprint of its CA.")
    .argument('[name]', 'default: the one that commands would use')
    .action(show);
  addExamples(showing, 'berth context show');

  const using = context
    .command('use')
    .description('Make a context the current one.')
    .argument('<name>')
    .action(async (name: string) => {
      await useContext(homeOf(), name);
      console.log(`The current context is ${name}.`);
      warnOfVariables();
    });
  addExamples(using, 'berth context use prod', 'berth context use local');

  const deleting = context
    .command('delete')
    .description('Forget a context. Its token stays valid until "berth token revoke".')
    .argument('<name>')
    .action(async (name: string) => {
      await deleteContext(homeOf(), name);
      console.log(`context ${name} deleted`);
    });
  addExamples(deleting, 'berth context delete staging');
}
