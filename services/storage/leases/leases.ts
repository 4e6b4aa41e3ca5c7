import { LeaseSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import type { LeaseService } from '../../../gen/berth/v1/lease_service_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { BerthError, invalid } from '../../../libs/basics/errors/berth-error.ts';
import { checkLeaseTtl } from '../../../libs/transport/manager/election.ts';
import type { Handlers } from '../../../libs/transport/rpc/server.ts';
import { LEASES, put, remove } from '../../../libs/transport/store/operations.ts';
import type { Commit } from '../commit/group-commit.ts';
import type { Collections } from '../contents/collections.ts';
import type { StoreHead } from './head.ts';

const NAME_MAX_LENGTH = 300;

/**
 * Only a change of holder is written, and the revision that wrote it is the holder's term. Renewals are timed in
 * memory, so a new storage leader counts every lease from the last moment at which its predecessor could renew it.
 */
export function createLeases(collections: Collections, commit: Commit, head: StoreHead): Handlers<typeof LeaseService> {
  const startedAtMs = head.formerRenewalsEndedAtMs();
  const renewedAtMs = new Map<string, number>();
  const changing = new Set<string>();

  return {
    async acquireLease({ lease, holder, ttlMs, seat }) {
      checkLeaseTtl(ttlMs);
      if (lease === '' || holder === '' || [lease, holder, seat].some((name) => name.length > NAME_MAX_LENGTH)) {
        invalid(`a lease and its holder need names of 1 to ${NAME_MAX_LENGTH} characters`);
      }
      // A renewal granted now could be overtaken by the takeover that is being written.
      if (changing.has(lease)) throw new BerthError('Unavailable', `the ${lease} lease is changing hands`);
      const entry = collections.get(LEASES, lease);
      const current = entry && fromBinary(LeaseSchema, entry.value);
      if (entry && current?.holder === holder) {
        if (!head.mayRenewLeases()) throw new BerthError('Unavailable', 'storage is waiting for its store');
        renewedAtMs.set(lease, performance.now());
        return { acquired: true, holder, term: entry.revision };
      }
      if (entry && current && (seat === '' || seat !== current.seat)) {
        const lapsed = performance.now() - (renewedAtMs.get(lease) ?? startedAtMs) > current.ttlMs;
        if (!lapsed) return { acquired: false, holder: current.holder, term: entry.revision };
      }
      changing.add(lease);
      try {
        const target = { collection: LEASES, key: lease, ifRevision: entry?.revision ?? 0n };
        const [outcome] = await commit([[put(target, toBinary(LeaseSchema, { holder, seat, ttlMs }))]]);
        if (!outcome?.revision) throw new BerthError('Unavailable', `the ${lease} lease is changing hands`);
        renewedAtMs.set(lease, performance.now());
        return { acquired: true, holder, term: outcome.revision };
      } finally {
        changing.delete(lease);
      }
    },
    async releaseLease({ fence }) {
      if (!fence?.term) invalid('releasing a lease takes its name and term');
      const [outcome] = await commit([[remove({ collection: LEASES, key: fence.lease, ifRevision: fence.term })]]);
      if (outcome?.revision) renewedAtMs.delete(fence.lease);
      return {};
    },
  };
}
