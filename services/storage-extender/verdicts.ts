import { setImmediate as nextTurn } from 'node:timers/promises';
import type { MessageInitShape } from '@bufbuild/protobuf';
import type {
  DiskVerdictSchema,
  FitRequest,
  PlacedVolumeSchema,
  PodVerdictsSchema,
  PodVolumes,
} from '../../gen/berth/internal/v1/disks_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { explainMisfit } from '../../libs/decisions/placement/disks/explain-misfit.ts';
import { type DiskLedger, type DiskReservation, reservationsFor } from '../../libs/decisions/placement/disks/ledger.ts';
import type { DiskRequest, DiskUser } from '../../libs/decisions/placement/disks/request.ts';
import { type DiskAntiAffinity, rawScore, scoreDisks } from '../../libs/decisions/placement/disks/score.ts';
import { fitDisks, type Misfit } from '../../libs/decisions/placement/disks/search.ts';
import type { NodeSpace } from '../../libs/decisions/placement/disks/space.ts';
import type { PlacementStrategy } from '../../libs/decisions/placement/pod.ts';
import { splitKey } from '../../libs/model/resources/metadata.ts';

/** Pods times nodes, which keeps an answer to a few megabytes. */
const VERDICTS_MAX = 20_000;

export type Verdict = MessageInitShape<typeof DiskVerdictSchema>;

export function readPod(pod: PodVolumes | undefined): { user: DiskUser; strategy: PlacementStrategy } {
  const { key = '', uid = '', volumes = [], binpack } = pod ?? {};
  const { namespace, name } = splitKey(key);
  if (!namespace || !name || !uid)
    throw new BerthError('InvalidArgument', 'a pod needs a uid, and a key such as "default/web"');
  return { user: { key, uid, namespace, spec: { volumes } }, strategy: binpack ? 'binpack' : 'spread' };
}

export function toPlacedVolume({ id, ...unit }: DiskReservation): MessageInitShape<typeof PlacedVolumeSchema> {
  return { id, allocation: { ...unit, bytes: BigInt(unit.bytes) } };
}

export function refusalOf(request: DiskRequest, space: NodeSpace, misfit: Misfit): Verdict {
  const { node } = space;
  return { node, reason: misfit.reason, message: `${node} ${explainMisfit(request, space, misfit).detail}` };
}

/** Every pod on every node. With `antiAffinity`, the nodes that fit are scored too. */
export async function judge(
  ledger: DiskLedger,
  { pods, nodes: named }: Pick<FitRequest, 'pods' | 'nodes'>,
  antiAffinity?: DiskAntiAffinity,
): Promise<MessageInitShape<typeof PodVerdictsSchema>[]> {
  const nodes = named.length > 0 ? named : [...ledger.storageIndex.inventories.keys()].sort();
  if (pods.length * nodes.length > VERDICTS_MAX) {
    throw new BerthError(
      'InvalidArgument',
      `${pods.length} pods on ${nodes.length} nodes is more than ${VERDICTS_MAX} verdicts; ask in parts`,
    );
  }
  const answers = [];
  for (const { user, strategy } of pods.map(readPod)) {
    const request = ledger.requestOf(user);
    const verdictOn = (node: string): Verdict => {
      const space = ledger.spaceOn(node);
      const fit = fitDisks(request, space, strategy);
      if (!fit.fits) return refusalOf(request, space, fit);
      const volumes = reservationsFor(node, fit.choices).map(toPlacedVolume);
      return {
        node,
        volumes,
        score: antiAffinity && rawScore(scoreDisks(request, space, fit.choices, { strategy, antiAffinity })),
      };
    };
    answers.push({ nodes: nodes.map(verdictOn) });
    await nextTurn();
  }
  return answers;
}
