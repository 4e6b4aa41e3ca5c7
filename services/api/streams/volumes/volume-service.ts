import { DiskTask_Work as Work } from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import {
  type ExportVolumeRequest,
  type ImportVolumeRequest,
  VolumeService,
} from '../../../../gen/berth/v1/volume_service_pb.ts';
import { invalid, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { access } from '../../auth/access.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';
import { requireBoundClaim, requireObject } from '../find.ts';
import { splitFirst } from '../split-first.ts';
import { type StreamBroker, type StreamInput, type StreamTarget, stdoutOf } from '../stream-broker.ts';
import { listBackups } from './list-backups.ts';
import { replaceVolume } from './replace.ts';
import { replicaHandlers } from './replicas.ts';

function diskTarget(node: string | undefined, uid: string | undefined, work: Work): StreamTarget {
  return { node: node ?? '', task: { work: { case: 'disk', value: { uid, work } } } };
}

async function exportTarget(store: Store, { namespace, source }: ExportVolumeRequest): Promise<StreamTarget> {
  if (source.case === undefined) invalid('name a claim or a snapshot');
  if (source.case === 'claim') {
    const { volume } = await requireBoundClaim(store, { namespace, name: source.value });
    const { allocation, origin } = volume.spec ?? {};
    return diskTarget(allocation?.node, origin?.readOnly ? origin.snapshot?.uid : metaOf(volume).uid, Work.EXPORT);
  }
  const { metadata, status } = await requireObject(store, kinds.VolumeSnapshot, { namespace, name: source.value });
  if (!status?.readyToUse) refuse(`snapshot ${source.value} is not ready`);
  return diskTarget(status.allocation?.node, metadata?.uid, Work.EXPORT);
}

async function* importInput(requests: AsyncIterable<ImportVolumeRequest>): AsyncIterable<StreamInput> {
  for await (const { event } of requests) {
    if (event.case === 'end') return;
    if (event.case !== 'data') invalid('after "target", send "data" or "end"');
    yield { case: 'stdin', value: event.value };
  }
  invalid('the import ended without "end", so it was dropped');
}

/** Serves VolumeService. Exports and imports are relayed between the client and the agent, and api keeps no data. */
export function serveVolumeData(api: Api, broker: StreamBroker): void {
  const { server, store } = api;
  const needs: Needs<typeof VolumeService> = {
    exportVolume: access('get', 'persistentvolumes/data'),
    importVolume: access('update', 'persistentvolumes/data'),
    replaceVolume: access('update', 'persistentvolumes/data'),
    listCopies: ({ namespace }) => access('list', 'persistentvolumeclaims', { namespace }),
    failoverVolume: access('update', 'persistentvolumes/data'),
    // It reads a Secret, and shows what that opens.
    listBackups: ({ namespace }) => access('get', 'secrets', { namespace }),
  };
  server.add(VolumeService, needs, {
    async *exportVolume(request, { signal }) {
      yield* stdoutOf(broker.open({ ...(await exportTarget(store, request)), signal }));
    },
    async *importVolume(requests, { signal }) {
      const [first, rest] = await splitFirst(requests);
      if (first?.event.case !== 'target') return invalid('the first message must be "target"');
      const { namespace, claim: name } = first.event.value;
      const { metadata, spec } = (await requireBoundClaim(store, { namespace, name })).volume;
      if (spec?.origin?.readOnly) refuse(`claim ${name} is a snapshot, which cannot be written`);
      const destination = diskTarget(spec?.allocation?.node, metadata?.uid, Work.IMPORT);
      for await (const output of broker.open({ ...destination, input: importInput(rest), signal })) {
        if (output.case === 'exitCode') yield {};
      }
    },
    replaceVolume: async (request) => ({ retainedVolume: await replaceVolume(store, request) }),
    ...replicaHandlers(api),
    listBackups: (request, call) => listBackups(api, broker, request, call),
  });
}
