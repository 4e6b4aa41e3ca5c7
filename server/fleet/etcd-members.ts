import { readFileSync } from 'node:fs';
import { Etcd3, type IMember } from 'etcd3';
import { sleep } from '../../libs/basics/async/wait.ts';
import { BerthError, messageOf } from '../../libs/basics/errors/berth-error.ts';
import type { CertificateFiles } from '../../libs/transport/trust/renewal.ts';

/** Every member's certificate has this name. */
export const ETCD_NAME = 'etcd.berth.internal';
const CALL_TIMEOUT_MS = 5_000;
const RETRY_MS = 250;
const JOIN_TIMEOUT_MS = 60_000;
const REMOVE_TIMEOUT_MS = 8_000;
/** Advice for etcd's refusals. They share their gRPC statuses with unrelated failures, so the text must decide. */
const EXPLANATIONS: readonly (readonly [RegExp, string])[] = [
  [/too many learner/, 'another server has not finished joining; let it finish, or "berth server remove" it'],
  [/unhealthy cluster|not enough started members/, 'another server is down; start it, or "berth server remove" it'],
];

/** Changes etcd's membership. Each method is safe to repeat, so an interrupted join resumes where it stopped. */
interface EtcdMembers {
  /** A learner has no vote, so one that never starts costs no quorum. Resolves to all the members. */
  addLearner(peerUrl: string): Promise<IMember[]>;
  /** Waits for as long as the learner takes to catch up, which etcd checks. */
  promote(peerUrl: string): Promise<void>;
  remove(peerUrl: string): Promise<void>;
}

interface Options {
  /** The "host:port" of voting members. Learners do not answer these calls. */
  endpoints(): readonly string[];
  readonly files: CertificateFiles;
  readonly signal: AbortSignal;
}

const memberAt = (members: readonly IMember[], peerUrl: string): IMember | undefined =>
  members.find(({ peerURLs }) => peerURLs.includes(peerUrl));

export function etcdMembers({ endpoints, files, signal }: Options): EtcdMembers {
  function dial(endpoint: string): Etcd3 {
    return new Etcd3({
      hosts: `https://${endpoint}`,
      credentials: {
        rootCertificate: readFileSync(files.authorityFile),
        certChain: readFileSync(files.certificateFile),
        privateKey: readFileSync(files.keyFile),
      },
      defaultCallOptions: () => ({ deadline: Date.now() + CALL_TIMEOUT_MS }),
      grpcOptions: { 'grpc.enable_http_proxy': 0, 'grpc.ssl_target_name_override': ETCD_NAME },
    });
  }

  /** etcd refuses a change for five seconds after a member connects, so a refusal is not final at once. */
  async function retryChange<Result>(
    { what, timeoutMs }: { what: string; timeoutMs: number },
    change: (cluster: Etcd3['cluster'], members: IMember[]) => Promise<Result>,
  ): Promise<Result> {
    const startedAtMs = performance.now();
    let explanation: string | undefined;
    for (let attempt = 0; ; attempt++) {
      const client = dial(endpoints()[attempt % endpoints().length] ?? '');
      try {
        return await change(client.cluster, (await client.cluster.memberList({})).members);
      } catch (cause) {
        if (cause instanceof BerthError) throw cause;
        explanation = EXPLANATIONS.find(([pattern]) => pattern.test(messageOf(cause)))?.[1] ?? explanation;
        if (signal.aborted || performance.now() - startedAtMs > timeoutMs) {
          throw new BerthError('FailedPrecondition', `cannot ${what}: ${explanation ?? messageOf(cause)}`, { cause });
        }
      } finally {
        client.close();
      }
      await sleep(RETRY_MS, signal);
    }
  }

  return {
    addLearner: (peerUrl) =>
      retryChange({ what: 'join etcd', timeoutMs: JOIN_TIMEOUT_MS }, async (cluster, members) => {
        if (memberAt(members, peerUrl)) return members;
        return (await cluster.memberAdd({ peerURLs: [peerUrl], isLearner: true })).members;
      }),
    promote: (peerUrl) =>
      retryChange({ what: 'finish joining etcd', timeoutMs: Number.POSITIVE_INFINITY }, async (cluster, members) => {
        const member = memberAt(members, peerUrl);
        if (member === undefined) throw new Error('the member that was asked has not heard of this one');
        if (member.isLearner) await cluster.memberPromote({ ID: member.ID });
      }),
    remove: (peerUrl) =>
      retryChange({ what: 'remove it and keep a majority', timeoutMs: REMOVE_TIMEOUT_MS }, async (cluster, members) => {
        const member = memberAt(members, peerUrl);
        if (member) await cluster.memberRemove({ ID: member.ID });
      }),
  };
}
