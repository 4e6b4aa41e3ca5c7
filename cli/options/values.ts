import { InvalidArgumentError } from 'commander';
import { messageOf } from '../../libs/basics/errors/berth-error.ts';
import { parseDurationMs } from '../../libs/basics/process/settings.ts';
import { parseQuantity } from '../../libs/model/resources/quantity.ts';
import { COPIES_MAX } from '../../libs/model/volumes/replication.ts';

/** Parses a duration into milliseconds. An invalid one is a usage error. */
export function durationOption(text: string): number {
  try {
    return parseDurationMs(text);
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
}

export function secondsOption(text: string): number {
  const seconds = durationOption(text) / 1000;
  if (Number.isInteger(seconds) && seconds >= 1 && seconds < 2 ** 31) return seconds;
  throw new InvalidArgumentError('expected a whole number of seconds, at least 1s');
}

export function countOption(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('expected a whole number');
  return Number(text);
}

export function copiesOption(text: string): number {
  const copies = countOption(text);
  if (copies >= 1 && copies <= COPIES_MAX) return copies;
  throw new InvalidArgumentError(`expected 1 to ${COPIES_MAX}, the primary copy included`);
}

/** kubectl takes "-n=shop" for "-n shop", and the parser leaves that "=" on the value. */
export function shortOption(text: string): string {
  return text.replace(/^=/, '');
}

/** A number of bytes above 0, left as it was written. */
export function sizeOption(text: string): string {
  try {
    if (parseQuantity(text) > 0) return text;
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
  throw new InvalidArgumentError('expected a size above 0, such as 10Gi');
}

export function repeatedOption(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}
