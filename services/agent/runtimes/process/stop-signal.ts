import { constants } from 'node:os';
import { StartError } from '../runtime.ts';

const REAL_TIME = { SIGRTMIN: 34, SIGRTMAX: 64 };
/** Linux has a few that Node does not name. */
const NUMBERS: Readonly<Record<string, number>> = {
  ...constants.signals,
  ...(process.platform === 'linux' && { ...REAL_TIME, SIGCLD: constants.signals.SIGCHLD }),
};

/** The number of a signal such as SIGQUIT or SIGRTMIN+3. */
export function signalNumberOf(name: string): number {
  const [base = '', offset = '0'] = name.split(/(?=[+-])/);
  const number = NUMBERS[base];
  if (number !== undefined) return number + Number(offset);
  throw new StartError('CreateContainerConfigError', `the node has no signal ${name}`, { final: true });
}
