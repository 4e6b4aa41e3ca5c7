import { type VolumeCopies, VolumeService } from '../../gen/berth/v1/volume_service_pb.ts';
import { hasCode, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';

const TIMEOUT_MS = 5_000;

/** In every namespace, if none is given. */
export async function listCopies({ channel }: BerthClient, namespace = ''): Promise<VolumeCopies[]> {
  return (await createClient(VolumeService, channel).listCopies({ namespace }, { timeoutMs: TIMEOUT_MS })).volumes;
}

/** For output that is of use without ages: a server of 0.1 has none, and nor has a cluster without a controller. */
export function listCopiesIfServed(client: BerthClient, namespace?: string): Promise<VolumeCopies[]> {
  return listCopies(client, namespace).catch((error) => {
    if (!hasCode(error, 'Unimplemented')) console.error(printable(`warning: no replica's age: ${messageOf(error)}`));
    return [];
  });
}
