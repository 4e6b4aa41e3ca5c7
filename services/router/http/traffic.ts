import type { ServerResponse } from 'node:http';
import { createInFlight } from '../../../libs/basics/async/in-flight.ts';
import { secondsSince } from '../../../libs/basics/metrics/instruments.ts';
import { metrics } from '../../../libs/basics/metrics/metrics.ts';

/** The HTTP requests under way. */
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
  for (const code of ['2xx', '5xx']) metrics.routerRequests.add(0, code);
  return {
    track(response) {
      const startedAtMs = performance.now();
      if (draining) response.shouldKeepAlive = false;
      requests.begin();
      response.on('close', () => {
        requests.end();
        metrics.routerRequests.add(1, classOf(response));
        metrics.routerSeconds.observe(secondsSince(startedAtMs));
      });
    },
    drain() {
      draining = true;
      return requests.idle();
    },
  };
}
