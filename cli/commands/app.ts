import type { Command } from 'commander';
import { addDeployCommands } from '../apps/deploy.ts';
import { addDomainCommands } from '../apps/domains.ts';
import { addGithubCommands } from '../apps/github.ts';
import { addLifecycleCommands } from '../apps/lifecycle.ts';
import { addProcessCommands } from '../apps/processes.ts';
import { addExamples } from '../options/common.ts';

export function register(program: Command): void {
  const app = program.command('app').description('Make, deploy and run apps that Berth builds from their code.');
  const groups = [addLifecycleCommands, addDeployCommands, addGithubCommands, addProcessCommands, addDomainCommands];
  for (const add of groups) add(app);
  addExamples(app, 'berth app create hello && git push berth main', 'berth app scale web=3', 'berth get apps');
}
