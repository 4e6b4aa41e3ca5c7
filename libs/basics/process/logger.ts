import { destination, type Logger, pino } from 'pino';

export type { Logger };

/** Writes JSON lines to stderr, or to `file`. Stdout is kept for results. */
export function createLogger({ level, file }: { level: string; file?: string }): Logger {
  const formatters = { level: (label: string) => ({ level: label }) };
  const output = destination({ dest: file ?? 2, sync: true });
  return pino({ level, base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters }, output);
}

export const silentLogger: Logger = pino({ level: 'silent' }, { write() {} });
