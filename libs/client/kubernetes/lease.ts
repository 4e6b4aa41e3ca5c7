import { create } from '@bufbuild/protobuf';
import { AcquireLeaseResponseSchema, ReleaseLeaseResponseSchema } from '../../../gen/berth/v1/lease_service_pb.ts';
import { hasCode } from '../../basics/errors/berth-error.ts';
import type { LeaseClient } from '../../transport/manager/election.ts';
import type { KubeClient } from './client.ts';

interface Lease {
  readonly metadata: { readonly name: string; readonly resourceVersion?: string };
  readonly spec: {
    readonly holderIdentity?: string;
    readonly leaseDurationSeconds?: number;
    readonly leaseTransitions?: number;
    readonly acquireTime?: string;
    readonly renewTime?: string;
  };
}

/** A manager's election on Kubernetes' Leases. Expiry is timed by this process's clock, never by the holder's. */
export function createKubeLeases(client: KubeClient, namespace: string): LeaseClient {
  const leases = `/apis/coordination.k8s.io/v1/namespaces/${encodeURIComponent(namespace)}/leases`;
  let seen = { version: '', atMs: 0 };
  let written: Lease | undefined;

  function hasLapsed({ metadata: { resourceVersion: version = '' }, spec }: Lease): boolean {
    if (version !== seen.version) seen = { version, atMs: performance.now() };
    return !spec.holderIdentity || performance.now() - seen.atMs > (spec.leaseDurationSeconds ?? 0) * 1000;
  }

  return {
    async acquireLease({ lease: name = '', holder, ttlMs = 0 }, { timeoutMs = ttlMs } = {}) {
      const signal = AbortSignal.timeout(Math.ceil(timeoutMs));
      const current = await client.call<Lease>('GET', `${leases}/${name}`, { signal }).catch((error) => {
        if (!hasCode(error, 'NotFound')) throw error;
      });
      const isOurs = current?.spec.holderIdentity === holder;
      if (current && !isOurs && !hasLapsed(current)) return create(AcquireLeaseResponseSchema);

      const now = new Date().toISOString().replace('Z', '000Z');
      const leaseTransitions = (current?.spec.leaseTransitions ?? 0) + (isOurs ? 0 : 1);
      const body: Lease = {
        metadata: current?.metadata ?? { name },
        spec: {
          holderIdentity: holder,
          leaseDurationSeconds: Math.ceil(ttlMs / 1000),
          leaseTransitions,
          acquireTime: isOurs ? current?.spec.acquireTime : now,
          renewTime: now,
        },
      };
      try {
        written = await client.call(current ? 'PUT' : 'POST', current ? `${leases}/${name}` : leases, { body, signal });
        return create(AcquireLeaseResponseSchema, { acquired: true, holder, term: BigInt(leaseTransitions) });
      } catch (error) {
        if (hasCode(error, 'Aborted')) return create(AcquireLeaseResponseSchema);
        throw error;
      }
    },
    async releaseLease(_request, { timeoutMs: silenceMaxMs } = {}) {
      // The body has the version that we last wrote, so the write fails if another replica holds the lease by now.
      const body = written && { ...written, spec: { ...written.spec, holderIdentity: '' } };
      if (body) await client.call('PUT', `${leases}/${body.metadata.name}`, { body, silenceMaxMs });
      return create(ReleaseLeaseResponseSchema);
    },
  };
}
