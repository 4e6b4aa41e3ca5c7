import { createInFlight } from '../async/in-flight.ts';

const holds = createInFlight();
let isExiting = false;

/**
 * Runs work that `exit` must wait for. `process.exit` joins Node's thread pool, and would hang if a native module there
 * were waiting for JavaScript. Once the process is exiting, the work is not begun.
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

/** Use this in place of `process.exit` wherever a service may be running. The default code is `process.exitCode`. */
export async function exit(code?: number): Promise<never> {
  isExiting = true;
  await holds.idle();
  process.exit(code ?? process.exitCode);
}

/** Node's default exit after an uncaught error joins the thread pool too, so this replaces it with `exit`. */
export function exitOnUncaughtError(): void {
  process.on('uncaughtException', (error) => {
    console.error(error);
    void exit(1);
  });
}
