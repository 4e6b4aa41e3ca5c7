import { BerthError } from '../../basics/errors/berth-error.ts';
import { decodeText, normalizeText } from '../../basics/text/encoding.ts';
import { quote } from '../../basics/text/wording.ts';
import { appNames, PROCESS_TYPE } from './names.ts';

export const PROCESSES_MAX = 20;
export const COMMAND_MAX_LENGTH = 4096;

const QUOTED = /('[^']*'|"(?:[^"\\]|\\.)*")/;

/** Text from a web page has Unicode spaces, at which a shell does not split. Those in quotes may be meant. */
function withPlainSpaces(command: string): string {
  const plain = (text: string): string => text.replace(/\p{Zs}/gu, ' ').replace(/[\u200B\u2060\uFEFF]/g, '');
  return command
    .split(QUOTED)
    .map((part, index) => (index % 2 === 0 ? plain(part) : part))
    .join('');
}

/** Commands by process type. Everything after the first colon is the command, "#" included. */
export function parseProcfile(bytes: Buffer): Map<string, string> {
  const refuse = (line: number, message: string): never => {
    throw new BerthError('InvalidArgument', `Procfile:${line}: ${message}`);
  };
  const text = decodeText(bytes);
  if (typeof text !== 'string') return refuse(text.line, text.message);
  const processes = new Map<string, string>();
  const firstLines = new Map<string, number>();
  for (const [index, written] of normalizeText(text).split('\n').entries()) {
    const [line, number] = [written.trim(), index + 1];
    if (line === '' || line.startsWith('#')) continue;
    const colon = line.indexOf(':');
    if (colon < 0) refuse(number, `expected "type: command", got ${quote(line)}`);
    const [type, command] = [line.slice(0, colon).trim(), withPlainSpaces(line.slice(colon + 1)).trim()];
    if (!PROCESS_TYPE.test(type)) {
      refuse(number, `${quote(type)} cannot be a process type; use up to 30 letters, digits, "-" and "_"`);
    }
    if (command === '') refuse(number, `${type} has no command`);
    if (command.includes('\0')) refuse(number, 'the command has a NUL character');
    const unquoted = command.split(QUOTED).filter((_, part) => part % 2 === 0);
    const typographic = /(?<=^|[ =])[“”„‘’–—](?=\S)/.exec(unquoted.join('_'));
    if (typographic) {
      refuse(number, `a shell takes ${typographic[0]} for text; type a plain quote or hyphen, or put it in quotes`);
    }
    if (/(?<!\\)\\$/.test(command)) refuse(number, 'the command ends in "\\", but must be on one line');
    if (command.length > COMMAND_MAX_LENGTH) refuse(number, `the command is over ${COMMAND_MAX_LENGTH} characters`);
    // Types that differ only in case, or in "_" and "-", would share a Deployment.
    const folded = appNames.deployment('', type);
    if (firstLines.has(folded)) refuse(number, `${type} is already defined on line ${firstLines.get(folded)}`);
    if (processes.size === PROCESSES_MAX) refuse(number, `an app has at most ${PROCESSES_MAX} process types`);
    firstLines.set(folded, number);
    processes.set(type, command);
  }
  return processes;
}
