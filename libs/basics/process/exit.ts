import { createInFlight } from '../async/in-flight.ts';

const holds = createInFlight();
let isExiting = false;

/**
 * Runs work during which `process.exit` would never return: that joins Node's thread pool, where a native module may
 * be waiting for JavaScript. Once the process is exiting, the work is not begun.
 */
export async function holdingExit<Result>(work: () => Promise<Result>): Promise<Result> {
  if (isExiting) return new Promise(() => {});
  holds.begin();
  try {
    return await work();
  } finally {
    holds.end();
  }
}

/** In place of `process.exit`, wherever a service may be running. Without a code, `process.exitCode` counts. */
export async function exit(code?: number): Promise<never> {
  isExiting = true;
  await holds.idle();
  process.exit(code ?? process.exitCode);
}

/** Node's own way out after an uncaught error joins the thread pool too. */
export function exitOnUncaughtError(): void {
  process.on('uncaughtException', (error) => {
    console.error(error);
    void exit(1);
  });
}
