import type { LeasedVolume, Renewal } from '../../../../gen/berth/internal/v1/volume_lease_pb.ts';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { renewalByReplica } from '../../../../libs/model/volumes/lease.ts';
import type { DiskContext } from '../context.ts';
import type { PeerLink } from '../transfer/network/link.ts';
import type { LeaseRecords } from './lease-records.ts';

const PURPOSE = 'lease';
/** A dial that hangs does not hold up the next. */
const REDIAL_MS = 2_000;

/** The replica's side. It answers from the saved PodSnapshot, so a fence that it has reported is one that it obeys. */
export function answerRenewals({ node, peers, copies, wanted }: DiskContext, records: LeaseRecords): void {
  async function answer(link: PeerLink, caller: string): Promise<void> {
    while (true) {
      const { value } = await link.receive('renew');
      const renewals = value.volumes.map(({ uid, generation }) => {
        const replica = { node, generation: copies.records.get(uid)?.generation };
        return renewalByReplica(wanted().volumes.get(uid), { uid, generation, caller }, replica);
      });
      await link.send({ case: 'renewed', value: { renewals } });
    }
  }
  peers.handle(PURPOSE, answer, records.formerPrimary);
}

export type AskedVolume = Omit<LeasedVolume, '$typeName'>;

/** The primary's side of a link to one replica's node. */
export interface RenewalLink {
  /** Undefined if there is no link, or the last request is still unanswered. */
  ask(volumes: AskedVolume[]): Promise<Renewal[] | undefined>;
  answers(): boolean;
  close(): void;
}

export function openRenewalLink({ peers, log, signal }: DiskContext, node: string, onOpen: () => void): RenewalLink {
  const scope = createScope(signal);
  let link: PeerLink | undefined;
  let isAsking = false;
  let dialledAtMs = Number.NEGATIVE_INFINITY;

  async function dial(): Promise<void> {
    dialledAtMs = performance.now();
    try {
      const opened = await peers.connect(node, PURPOSE, scope.signal);
      if (link) return opened.link.close();
      link = opened.link;
      onOpen();
    } catch (err) {
      log.debug({ err, peer: node }, 'no link for leases');
    }
  }

  return {
    answers: () => link !== undefined && !isAsking,
    close: () => scope.abort(),
    async ask(volumes) {
      if (!link && performance.now() - dialledAtMs >= REDIAL_MS) void dial();
      if (!link || isAsking) return undefined;
      isAsking = true;
      try {
        await link.send({ case: 'renew', value: { volumes } });
        const { value } = await link.receive('renewed');
        return value.renewals;
      } catch (err) {
        log.debug({ err, peer: node }, 'link for leases lost');
        link.stream.destroy();
        link = undefined;
        return undefined;
      } finally {
        isAsking = false;
      }
    },
  };
}
