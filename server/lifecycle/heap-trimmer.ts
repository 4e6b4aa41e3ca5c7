// V8 grows its heap for a burst of work, such as a start, and gives little of it back to a process that goes on making
// a trickle of garbage. A smaller heap would slow the router under load, so the heap is shrunk when the work is over.
import { Session } from 'node:inspector';

const CHECK_INTERVAL_MS = 2_000;
const GROWTH_MIN_BYTES = 2 * 2 ** 20;
/** A trim pauses the process, so it is left until the event loop is less busy than this. */
const IDLE_UTILIZATION = 0.05;
/** The next trim waits this many times the CPU time of the last. */
const WAIT_FACTOR = 100;

/** Only the inspector offers a collection that also compacts the heap and frees its spare pages. The session opens no port. */
function collectAll(): Promise<void> {
  const session = new Session();
  session.connect();
  return new Promise((resolve) => session.post('HeapProfiler.collectGarbage', () => setImmediate(resolve))).then(() =>
    session.disconnect(),
  );
}

/** Until it is closed, returns the heap's unused memory to the system whenever the heap has grown and the process is idle. */
export function startHeapTrimmer(intervalMs = CHECK_INTERVAL_MS): { close(): Promise<void> } {
  let loop = performance.eventLoopUtilization();
  let leastBytes = 0;
  let dueMs = 0;

  async function trim(): Promise<void> {
    dueMs = Number.POSITIVE_INFINITY;
    const before = process.cpuUsage();
    await collectAll();
    const { user, system } = process.cpuUsage(before);
    dueMs = performance.now() + (WAIT_FACTOR * (user + system)) / 1000;
    leastBytes = process.memoryUsage().heapTotal;
  }

  function check(): void {
    const { utilization } = performance.eventLoopUtilization(loop);
    loop = performance.eventLoopUtilization();
    if (utilization > IDLE_UTILIZATION || performance.now() < dueMs) return;
    if (process.memoryUsage().heapTotal - leastBytes > GROWTH_MIN_BYTES) void trim();
  }

  const timer = setInterval(check, intervalMs).unref();
  return { close: async () => clearInterval(timer) };
}
