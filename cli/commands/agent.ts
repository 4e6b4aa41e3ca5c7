import { readFile } from 'node:fs/promises';
import type { Command } from 'commander';
import { BerthError, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { homeOf } from '../../libs/basics/process/home.ts';
import { secretSetting, switchSetting, textSetting, type ValuesOf } from '../../libs/basics/process/settings.ts';
import { type JoinToken, parseJoinToken } from '../../libs/transport/trust/join-token.ts';
import { detach } from '../../server/lifecycle/detach.ts';
import { monitorSettings } from '../../server/monitor/monitor.ts';
import { runNode } from '../../server/run/agent.ts';
import { perMachine } from '../../server/services.ts';
import { processSettings } from '../../server/settings.ts';
import { readEnrolment } from '../../services/agent/protocol/enrolment-file.ts';
import { addExamples } from '../options/common.ts';
import { addSettings, readSettings } from '../options/settings.ts';
import { reportFailure } from '../output/failure.ts';

const agentSettings = {
  join: secretSetting('a token from "berth token create --join"; needed only the first time', 'token'),
  joinFile: textSetting('read that token from a file', 'file'),
  detach: switchSetting('run in the background, and return once started'),
  host: {
    ...textSetting('the address to listen on, or 0.0.0.0 for all (default: the one that leads to the API)', 'address'),
    parse: (text: string): string => text && processSettings.host.parse(text),
  },
  advertise: processSettings.advertise,
  logLevel: processSettings.logLevel,
  ...monitorSettings,
};

/** A token's file is often removed after use, so a missing file is an error only on a machine that has not joined. */
async function readJoinToken(
  { join, joinFile }: ValuesOf<typeof agentSettings>,
  hasJoined: boolean,
): Promise<JoinToken | undefined> {
  if (joinFile === '') return join === '' ? undefined : parseJoinToken(join);
  const text = await readFile(joinFile, 'utf8').catch((cause) => {
    if (!hasJoined) throw new BerthError('NotFound', `--join-file: ${messageOf(cause)}`, { cause });
    return '';
  });
  return hasJoined && text.trim() === '' ? undefined : parseJoinToken(text);
}

async function runAgent(command: Command): Promise<void> {
  const values = readSettings(command, agentSettings);
  const agent = readSettings(command, perMachine.agent.settings);
  const router = readSettings(command, perMachine.router.settings);
  if (values.join && values.joinFile) command.error('error: give --join or --join-file, not both');
  const home = homeOf();
  const joinToken = await readJoinToken(values, (await readEnrolment(home))?.uplink !== undefined);
  if (values.detach) return detach(home);
  await runNode({ ...values, home, joinToken, agent, router, reportFailure });
}

export function register(program: Command): void {
  const command = program
    .command('agent')
    .summary('Run this machine as a node of a cluster.')
    .description(
      "Joins a cluster, and runs this machine's agent and router. What it needs later is kept in $BERTH_HOME, so it " +
        'then starts without a token, and without the cluster. Ctrl-C stops its pods; SIGTERM leaves them running.',
    )
    .action(() => runAgent(command));
  addSettings(command, 'Options', agentSettings);
  addSettings(command, 'Agent', perMachine.agent.settings);
  addSettings(command, 'Router', perMachine.router.settings);
  addExamples(command, 'berth agent --join berth1.… --node-label rack=r3', 'berth agent');
}
