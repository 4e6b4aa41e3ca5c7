import { constants } from 'node:os';
import type { SentFile, TerminalSize } from '../../../../gen/berth/v1/pod_service_pb.ts';
import { invalid } from '../../../../libs/basics/errors/berth-error.ts';
import { quote, suggestion } from '../../../../libs/basics/text/wording.ts';

const COMMAND_MAX_BYTES = 128 * 1024;
const FILE_MAX_BYTES = 1024 * 1024;
const PATH_MAX_BYTES = 1024;
const TERMINAL_MAX = 65_535;

export function checkCommand(command: readonly string[]): void {
  if (!command[0]) invalid('no command was given');
  if (command.some((word) => word.includes('\0'))) invalid('a command cannot contain a NUL character');
  if (Buffer.byteLength(command.join(' ')) >= COMMAND_MAX_BYTES) invalid('a command must be under 128 KiB');
}

export function checkTerminal(size: TerminalSize | undefined): void {
  if (size === undefined || [size.columns, size.rows].every((count) => count >= 1 && count <= TERMINAL_MAX)) return;
  invalid(`a terminal has 1 to ${TERMINAL_MAX} columns and rows, not ${size.columns} by ${size.rows}`);
}

/** "hup", "HUP" and "SIGHUP" all give "SIGHUP". Signal numbers are refused, since they differ between systems. */
export function signalNamed(text: string): string {
  const name = `SIG${text.toUpperCase().replace(/^SIG/, '')}`;
  if (Object.hasOwn(constants.signals, name)) return name;
  const advice = /^\d*$/.test(text) ? '' : suggestion(name, Object.keys(constants.signals));
  return invalid(`unknown signal ${quote(text)}${advice || '; give a name, such as HUP'}`);
}

export function checkFile({ path, content, mode = 0 }: SentFile): void {
  const names = path.split('/');
  if (names.includes('..')) invalid(`the path ${quote(path)} has "..", which could lead out of the pod`);
  if (names.at(-1) === '' || names.at(-1) === '.') invalid(`the path ${quote(path)} must end in a file's name`);
  if (path.includes('\0')) invalid('a path cannot contain a NUL character');
  if (Buffer.byteLength(path) > PATH_MAX_BYTES) invalid(`a path has at most ${PATH_MAX_BYTES} bytes`);
  if (content.length > FILE_MAX_BYTES) invalid(`the file has ${content.length} bytes; the limit is 1 MiB`);
  if (mode > 0o777) invalid(`a file's mode is at most 0777, not 0${mode.toString(8)}`);
}
