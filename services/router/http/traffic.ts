import type { ServerResponse } from 'node:http';
import { createInFlight } from '../../../libs/basics/async/in-flight.ts';
import { metrics } from '../../../libs/basics/metrics/metrics.ts';

/** Counts the HTTP requests in flight, for metrics and for a graceful shutdown. */
export interface Traffic {
  track(response: ServerResponse): void;
  /** Has each connection close after its next response, and resolves once no request is under way. */
  drain(): Promise<void>;
}

function classOf({ headersSent, statusCode }: ServerResponse): string {
  return headersSent ? `${Math.floor(statusCode / 100)}xx` : 'abandoned';
}

export function createTraffic(): Traffic {
  const requests = createInFlight();
  let draining = false;
  for (const code of ['2xx', '5xx']) metrics.routerRequests.inc({ code }, 0);
  return {
    track(response) {
      const startedAtMs = performance.now();
      if (draining) response.shouldKeepAlive = false;
      requests.begin();
      response.on('close', () => {
        requests.end();
        metrics.routerRequests.inc({ code: classOf(response) });
        metrics.routerSeconds.observe((performance.now() - startedAtMs) / 1000);
      });
    },
    drain() {
      draining = true;
      return requests.idle();
    },
  };
}
