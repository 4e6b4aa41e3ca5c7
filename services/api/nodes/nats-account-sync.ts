import { CredentialSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import { hasCode } from '../../../libs/basics/errors/berth-error.ts';
import type { NatsAdmin } from '../../../libs/transport/bus/bus.ts';
import { createInformer } from '../../../libs/transport/feed/informer.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import { CREDENTIALS } from '../../../libs/transport/store/operations.ts';
import type { Store } from '../../../libs/transport/store/store.ts';

const REPEAT_MS = 1_000;
/** A long list is repeated less often, which holds its cost to about 80 kB a second. */
const REPEAT_MS_PER_NODE = 1;

/** Keeps sending NATS the signing keys of the nodes that may connect. Every replica sends the same list. */
export interface NatsAccountSync {
  enrolledCount(): number;
  /** Resolves once NATS has a list that includes every change so far. */
  sync(): Promise<void>;
}

export function startNatsAccountSync(term: Term, nats: NatsAdmin, store: Store): NatsAccountSync {
  const changed = createWakeup();
  const credentials = term.addCache(
    createInformer(
      (sink) => store.follow(CREDENTIALS, sink),
      ({ value }) => fromBinary(CredentialSchema, value).busSigner,
    ),
  );
  let signers: string[] | undefined;
  const current = (): string[] => {
    signers ??= [...credentials.items.values()].filter(Boolean);
    return signers;
  };

  credentials.onChange((_key, next, previous) => {
    if (!next && !previous) return;
    signers = undefined;
    changed.notify();
  }, term.signal);

  async function sync(): Promise<void> {
    if (!nats.checksCredentials()) return;
    // NATS takes whichever list comes last, so a replica that is cut off from the store must send none.
    await credentials.catchUp();
    await nats.setNodeSigners(current);
  }

  // The task's name is a label in the metrics.
  term.addRunnable('doorkeeper', async (signal) => {
    while (!signal.aborted) {
      await sync().catch((error) => {
        if (!hasCode(error, 'Unavailable', 'DeadlineExceeded')) throw error;
      });
      await changed.wait(signal, Math.max(REPEAT_MS, current().length * REPEAT_MS_PER_NODE));
    }
  });

  return { sync, enrolledCount: () => current().length };
}
