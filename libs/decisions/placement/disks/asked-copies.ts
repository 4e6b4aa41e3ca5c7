import type { PersistentVolumeClaim, StorageClass } from '../../../../gen/berth/v1/volume_pb.ts';
import { keepsCapacityForPod } from '../../../model/pods/kept-capacity.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { volumeTypeOf } from '../../../model/volumes/classes.ts';
import { COPIES_ANNOTATION, copiesAskedBy } from '../../../model/volumes/replication.ts';
import { malformedParameters, whyTypeHasOneCopy } from '../../../model/volumes/replication-parameters.ts';
import type { VolumeFault } from '../check.ts';

const IN_KUBERNETES = 'Berth keeps no replicas in Kubernetes';

export interface AskedCopies {
  /** The primary one included. */
  readonly copies: number;
  /** Its replicas' nodes keep the CPU and memory of its pod, which may fail over to them unasked. */
  readonly keepsCapacity: boolean;
}

/** What a claim's new volume is to have of replication, or why it cannot have that. */
export function readAskedCopies(
  claim: PersistentVolumeClaim,
  storageClass: StorageClass,
  keepsReplicas: boolean,
): AskedCopies | VolumeFault | undefined {
  const { parameters } = storageClass;
  const copies = copiesAskedBy(claim, storageClass) ?? 1;
  if (copies === 1 && parameters.failover === undefined) return undefined;
  const [malformed] = malformedParameters(parameters);
  const cannot =
    (keepsReplicas ? whyTypeHasOneCopy(volumeTypeOf(storageClass) ?? 'Directory') : IN_KUBERNETES) ??
    (malformed && `the ${malformed.key} of class ${metaOf(storageClass).name} ${malformed.problem}`);
  const keepsCapacity = parameters.failover === 'Automatic' && keepsCapacityForPod(claim);
  if (cannot === undefined) return { copies, keepsCapacity };
  if (copies === 1) return undefined;
  const { name } = metaOf(claim);
  return {
    message: `claim ${name} asks for ${copies} copies, but ${cannot}`,
    remedy: `create ${name} again with another class, or annotate it ${COPIES_ANNOTATION}: "1"`,
  };
}
