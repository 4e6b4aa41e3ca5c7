import { settlesWithin } from '../../basics/async/wait.ts';
import { refuse } from '../../basics/errors/berth-error.ts';
import type { ClusterKeys } from '../trust/keys.ts';
import type { Bus, NatsAdmin } from './bus.ts';
import { type ConnectNatsOptions, connectNatsBus, type NatsBus, openNatsBus } from './nats-bus.ts';
import { accountUpdateSubject, natsOperatorOf } from './nats-operator.ts';

const UPDATE_TIMEOUT_MS = 2_000;

interface ControlPlaneBusOptions extends Pick<ConnectNatsOptions, 'url' | 'log' | 'waitUntil'> {
  readonly keys: ClusterKeys;
}

/** Connects with the control plane's credential, which is derived from the keys, if the server asks for one. */
export async function connectControlPlaneBus(options: ControlPlaneBusOptions): Promise<Bus & { natsAdmin: NatsAdmin }> {
  const { url, log, keys, waitUntil } = options;
  const operator = natsOperatorOf(keys);
  const authority = keys.authority.certificate;
  const bus = await connectNatsBus({ url, log, waitUntil, authority, credential: operator.controlPlaneCredential() });
  let adminBus: NatsBus | undefined;
  let last: { signers: readonly string[]; account: Buffer } | undefined;

  function openAdminBus(): NatsBus {
    const access = { url, authority, credential: operator.adminCredential() };
    // The main connection already logs the same outages.
    return openNatsBus({ access: () => access, log: log.child({}, { level: 'silent' }) });
  }

  async function setNodeSigners(nodeSigners: () => readonly string[]): Promise<void> {
    adminBus ??= openAdminBus();
    await settlesWithin(UPDATE_TIMEOUT_MS, adminBus.connected);
    const signers = nodeSigners();
    if (last?.signers !== signers) last = { signers, account: Buffer.from(operator.accountJwt(signers)) };
    const subject = accountUpdateSubject(operator.accountId);
    const reply = await adminBus.requestLarge(subject, last.account, { timeoutMs: UPDATE_TIMEOUT_MS });
    const { error } = JSON.parse(Buffer.from(reply).toString());
    if (error) refuse(`NATS refused the list of nodes: ${error.description}`);
  }

  return {
    ...bus,
    natsAdmin: { url, checksCredentials: bus.usesCredential, setNodeSigners },
    close: async () => void (await Promise.all([bus.close(), adminBus?.close()])),
  };
}
