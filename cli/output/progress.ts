import { printable } from '../../libs/basics/text/wording.ts';

const BAR = / \[[#-]+\] .*$/;
const LOGGED_BAR_PERIOD_MS = 5_000;

export interface ProgressPrinter {
  /** Prints nothing if the subject's message is unchanged. */
  show(subject: string, message: string): void;
  end(): void;
}

/** Lines on standard error. A progress bar is redrawn in place on a terminal, and written sparingly to a log. */
export function createProgressPrinter(): ProgressPrinter {
  const { stderr } = process;
  const shown = new Map<string, { message: string; atMs: number }>();
  let isBarShowing = false;

  function end(): void {
    if (isBarShowing) stderr.write('\r\x1b[K');
    isBarShowing = false;
  }

  return {
    end,
    show(subject, message) {
      const last = shown.get(subject);
      if (last?.message === message) return;
      const isSameBar = last && BAR.test(last.message) && last.message.replace(BAR, '') === message.replace(BAR, '');
      if (isSameBar && !stderr.isTTY && performance.now() - last.atMs < LOGGED_BAR_PERIOD_MS) return;
      shown.set(subject, { message, atMs: performance.now() });
      end();
      const line = printable(`${subject}: ${message}`);
      isBarShowing = stderr.isTTY && BAR.test(message);
      stderr.write(isBarShowing ? line.slice(0, (stderr.columns || Infinity) - 1) : `${line}\n`);
    },
  };
}
