import { GatewaysSchema, UplinkService } from '../../../gen/berth/internal/v1/enrolment_pb.ts';
import { backoffMs, createDeferred, createScope, settlesWithin, sleep } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { fromBinary } from '../../../libs/basics/codec/codec.ts';
import { hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import { type NatsBus, openNatsBus } from '../../../libs/transport/bus/nats-bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { suspendableBus } from '../../../libs/transport/bus/suspendable-bus.ts';
import { createChannel } from '../../../libs/transport/rpc/channel.ts';
import { type CallOptions, type Channel, createClient } from '../../../libs/transport/rpc/client.ts';
import { type Enrolled, saveEnrolment, type Uplink } from './enrolment-file.ts';

const REFRESH_MS = 3_600_000;
/** Between refreshes while something is wrong. */
const PAUSE = { firstMs: 1_000, maxMs: 30_000 };
const FIRST_CONNECTION_WAIT_MS = 2_000;
const REMEMBERED_MAX = 5;

/** Keeps some known addresses, since a server that is down is not announced, yet may be the only one to come back. */
function merge(live: readonly string[], known: readonly string[]): string[] {
  return [...new Set([...live, ...known])].slice(0, Math.max(live.length + 1, REMEMBERED_MAX));
}

export async function fetchUplink(
  api: Channel,
  known: Pick<Uplink, 'apiAddresses' | 'busUrls'>,
  options?: CallOptions,
): Promise<Uplink> {
  const { getUplink } = createClient(UplinkService, api);
  const { gateways, authority, busJwt, busSeed } = await getUplink({ version: packageVersion() }, options);
  return {
    authority,
    apiAddresses: merge(gateways?.apiAddresses ?? [], known.apiAddresses),
    busUrls: merge(gateways?.busUrls ?? [], known.busUrls),
    busCredential: { jwt: busJwt, seed: busSeed },
  };
}

/** An enrolled machine's connections, which follow the cluster's servers as they come and go. */
export interface OpenUplink {
  readonly bus: NatsBus;
  /** Calls as the node. Its users share it, so closing it does nothing. */
  readonly api: Channel;
  problems(): string[];
  close(): Promise<void>;
}

/** Needs no server: cut off, it keeps trying in the background. */
export async function openUplink(
  enrolled: Enrolled,
  { home, log }: { home: string; log: Logger },
): Promise<OpenUplink> {
  const { name, token } = enrolled;
  const open = createScope();
  const refreshNeeded = createWakeup();
  const failed = createDeferred();
  let { uplink } = enrolled;
  let onDisk = JSON.stringify(uplink);
  let revoked = false;
  /** Why the API will not work with this version. The node then keeps its pods, and stays off the bus. */
  let skew: string | undefined;
  const firstRefresh = createDeferred();
  const accepted = createDeferred();
  const revocation = `the cluster no longer knows ${name}; join again with a new token, or stop its pods with "berth down"`;

  const dial = (): Channel => createChannel({ address: uplink.apiAddresses.join(), token, ca: uplink.authority });
  let channel = dial();
  const api: Channel = {
    unary: (...call) => channel.unary(...call),
    stream: (...call) => channel.stream(...call),
    close() {},
  };
  const bus = openNatsBus({
    access: () => ({ url: uplink.busUrls.join(), authority: uplink.authority, credential: uplink.busCredential }),
    log,
    onFailure() {
      failed.resolve();
      refreshNeeded.notify();
    },
  });
  bus.subscribe(subjects.gateways, ({ data }) => {
    const { apiAddresses, busUrls } = fromBinary(GatewaysSchema, data);
    const known = [...uplink.apiAddresses, ...uplink.busUrls];
    // Only a hint: what is saved comes from the API, over a connection that is checked.
    if ([...apiAddresses, ...busUrls].some((address) => !known.includes(address))) refreshNeeded.notify();
  });

  async function refresh(): Promise<void> {
    const before = uplink;
    uplink = await fetchUplink(api, before, { signal: open.signal });
    revoked = false;
    skew = undefined;
    accepted.resolve();
    if (uplink.apiAddresses.some((address) => !before.apiAddresses.includes(address))) {
      // Calls under way on the old one finish.
      channel.close();
      channel = dial();
    }
    if (JSON.stringify(uplink) === onDisk) return;
    // A write that fails may still have replaced the file.
    onDisk = '';
    await saveEnrolment(home, { ...enrolled, uplink });
    onDisk = JSON.stringify(uplink);
  }

  function report(error: unknown): void {
    if (hasCode(error, 'Unauthenticated')) {
      if (!revoked) log.error(revocation);
      revoked = true;
    } else if (hasCode(error, 'FailedPrecondition')) {
      if (skew === undefined) log.error(error.message);
      skew = error.message;
    } else {
      const isCutOff = hasCode(error, 'Unavailable', 'DeadlineExceeded', 'Cancelled');
      log[isCutOff ? 'debug' : 'warn']({ reason: messageOf(error) }, 'addresses and credential not refreshed');
    }
    refreshNeeded.notify();
  }

  async function keepRefreshing(): Promise<void> {
    for (let failures = 0; !open.signal.aborted; ) {
      const refreshed = await refresh().then(() => true, report);
      firstRefresh.resolve();
      failures = refreshed && bus.isConnected() ? 0 : failures + 1;
      await refreshNeeded.wait(open.signal, REFRESH_MS);
      // The wait is jittered, since a whole fleet needs a refresh at the same moment.
      await sleep(backoffMs(failures + 1, PAUSE) * (0.5 + Math.random()), open.signal);
    }
  }

  const refreshing = keepRefreshing();
  // Without this wait the node's first offer would be lost, and it would be ready a heartbeat later.
  const reached = Promise.all([bus.connected, firstRefresh.promise]);
  await settlesWithin(FIRST_CONNECTION_WAIT_MS, Promise.race([reached, failed.promise]));
  const connected = reached.then(() => (skew === undefined ? undefined : accepted.promise));
  return {
    bus: suspendableBus({ ...bus, connected }, () => skew === undefined),
    api,
    problems: () => (revoked ? [revocation] : skew ? [skew] : []),
    async close() {
      open.abort();
      await Promise.all([refreshing, bus.close()]);
      channel.close();
    },
  };
}
