import { create } from '@bufbuild/protobuf';
import { type TerminalSize, TerminalSizeSchema } from '../../../../gen/berth/v1/pod_service_pb.ts';
import { readIfPresent } from '../../../../libs/basics/files/private-files.ts';
import { shellQuote } from '../../../../libs/basics/text/shell-quote.ts';
import { succeeds } from '../../system/catching.ts';
import { before, runTool, SH } from '../../system/shell.ts';

export const DEFAULT_SIZE: TerminalSize = create(TerminalSizeSchema, { columns: 80, rows: 24 });

const stty = ({ columns, rows }: TerminalSize): string => `stty cols ${Math.trunc(columns)} rows ${Math.trunc(rows)}`;

/** Runs `command` on a new terminal, whose name goes in `nameFile`. `script` makes one without a native module. */
export function onTerminal(command: readonly string[], size: TerminalSize, nameFile: string): string[] {
  const inner = [...before(`${stty(size)} && tty >${shellQuote(nameFile)}`), ...command];
  // BSD's cannot read from a socket, which is what Node gives a child.
  if (process.platform === 'darwin') return [SH, '-c', 'cat | script -q /dev/null "$@"', 'berth', ...inner];
  const script = `exec ${inner.map(shellQuote).join(' ')}`;
  return ['script', '--quiet', '--return', '--flush', '--command', script, '/dev/null'];
}

/** False when the terminal is not there yet, or is gone. */
export async function resizeTerminal(nameFile: string, size: TerminalSize): Promise<boolean> {
  const name = (await readIfPresent(nameFile))?.toString().trim();
  if (!name) return false;
  return succeeds(runTool([SH, '-c', `${stty(size)} <${shellQuote(name)}`]));
}
