import type { Command } from 'commander';

export function register(program: Command): void {
  program
    .command('git-credential', { hidden: true })
    .description('Give git the token for a push. "berth app remote" sets this up.')
    .action(async () => {
      const { findCluster } = await import('../../libs/client/client.ts');
      console.log(`username=berth\npassword=${(await findCluster({})).token}`);
    });
}
