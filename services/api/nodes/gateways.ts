import { GatewaysSchema } from '../../../gen/berth/internal/v1/enrolment_pb.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';

const ANNOUNCE_MS = 10_000;
const FORGET_MS = 3.5 * ANNOUNCE_MS;
const REPLICAS_MAX = 16;

export interface GatewayAddresses {
  readonly apiAddresses: string[];
  readonly busUrls: string[];
}

/** Where nodes can reach the cluster. Each api replica announces its own addresses to the others. */
export function createGateways(bus: Bus, own: () => GatewayAddresses) {
  const replicas = new Map<string, GatewayAddresses & { seenAtMs: number }>();
  const announce = (): void => bus.publish(subjects.gateways, toBinary(GatewaysSchema, own()));

  function onAnnouncement(data: Uint8Array): void {
    const { apiAddresses, busUrls } = fromBinary(GatewaysSchema, data);
    const key = apiAddresses.join();
    const isNew = !replicas.has(key);
    if (isNew && replicas.size >= REPLICAS_MAX) return;
    replicas.set(key, { apiAddresses, busUrls, seenAtMs: performance.now() });
    if (isNew) announce();
  }

  return {
    /** This replica's addresses come first. */
    all(): GatewayAddresses {
      const known = [own(), ...replicas.values()];
      return {
        apiAddresses: [...new Set(known.flatMap(({ apiAddresses }) => apiAddresses))],
        busUrls: [...new Set(known.flatMap(({ busUrls }) => busUrls))],
      };
    },
    async run(signal: AbortSignal): Promise<void> {
      const unsubscribe = bus.subscribe(subjects.gateways, ({ data }) => onAnnouncement(data));
      signal.addEventListener('abort', unsubscribe);
      while (!signal.aborted) {
        announce();
        await sleep(ANNOUNCE_MS, signal);
        for (const [key, { seenAtMs }] of replicas) if (performance.now() - seenAtMs > FORGET_MS) replicas.delete(key);
      }
    },
  };
}
