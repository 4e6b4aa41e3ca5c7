import type { Command } from 'commander';
import { homeOf } from '../../libs/basics/process/home.ts';
import { durationSetting } from '../../libs/basics/process/settings.ts';
import { escapeUnsafe } from '../../libs/basics/text/wording.ts';
import { counted, type DoctorFinding } from '../../libs/transport/service/doctor-findings.ts';
import { settings as agent } from '../../services/agent/settings.ts';
import { settings as api } from '../../services/api/settings.ts';
import { checkCluster } from '../doctor/cluster.ts';
import {
  checkCgroups,
  checkEngine,
  checkHome,
  checkNode,
  checkPorts,
  checkPrograms,
  checkSpace,
} from '../doctor/machine.ts';
import { addExamples, formatOption } from '../options/common.ts';
import { addSettings, readSettings } from '../options/settings.ts';
import { formatTable } from '../output/table.ts';

const settings = {
  port: { ...api.port, description: 'the port that "berth up" would be given' },
  containerEngine: agent.containerEngine,
  answerTimeout: durationSetting('how long the API has to answer', '5s', { minMs: 100 }),
};

function formatFindings(heading: string, findings: readonly DoctorFinding[]): string {
  const rows = findings.flatMap(({ check, status, message, fix }) => [
    [`  ${status === 'failure' ? 'FAILURE' : status}`, check, message],
    ...(fix ? [['', '', `fix: ${fix}`]] : []),
  ]);
  return `${heading}\n${formatTable(undefined, rows)}`;
}

async function doctor({ output }: { output?: 'json' }, command: Command): Promise<void> {
  const { port, containerEngine, answerTimeout } = readSettings(command, settings);
  const home = homeOf();
  const [{ exists, findings: cluster }, ...local] = await Promise.all([
    checkCluster(home, answerTimeout),
    checkNode(process.versions.node),
    checkHome(home),
    checkSpace(home),
    checkPrograms(process.env),
    checkEngine(containerEngine, process.env),
    checkCgroups(),
  ]);
  // The ports matter only where a cluster is yet to be started.
  const wanted = [0, 1, 2].map((offset) => (port === 0 || port + offset > 65_535 ? 0 : port + offset));
  const machine = [...local.flat(), ...(exists ? [] : await checkPorts(wanted))];

  const count = (sought: string): number => [...machine, ...cluster].filter(({ status }) => status === sought).length;
  const healthy = count('failure') === 0;
  if (output === 'json') console.log(escapeUnsafe(JSON.stringify({ healthy, machine, cluster }, undefined, 2)));
  else {
    const summary = `${counted(count('failure'), 'failure')}, ${counted(count('warning'), 'warning')}.`;
    console.log([formatFindings('This machine', machine), formatFindings('The cluster', cluster), summary].join('\n'));
  }
  if (!healthy) process.exitCode = 1;
}

export function register(program: Command): void {
  const command = program
    .command('doctor')
    .summary('Say what is wrong, and how to mend it.')
    .description(
      'Looks over this machine, and the cluster if there is one. Exits with 1 if it finds a failure. Warnings, and ' +
        'notes of optional programs that are missing, leave the exit code 0.',
    )
    .addOption(formatOption('for programs'))
    .action(doctor);
  addSettings(command, 'Options', settings);
  addExamples(command, 'berth doctor', 'berth doctor -o json');
}
