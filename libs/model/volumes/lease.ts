import type { VolumeSpec } from '../../../gen/berth/v1/volume_pb.ts';
import { copyOn } from './copies.ts';

/** Whether each of two nodes holds the volume's primary copy or a replica of it. */
export function arePeers(spec: VolumeSpec | undefined, one: string, other: string): boolean {
  const holds = (node: string): boolean =>
    spec?.allocation?.node === node || copyOn(spec, node, 'Replica') !== undefined;
  return one !== other && holds(one) && holds(other);
}
