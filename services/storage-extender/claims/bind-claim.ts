import type { MessageInitShape } from '@bufbuild/protobuf';
import type { BindClaimRequest, BindClaimResponseSchema } from '../../../gen/berth/internal/v1/disks_pb.ts';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { replicaCountOf } from '../../../libs/decisions/placement/disks/replicas.ts';
import { userOfClaim } from '../../../libs/decisions/placement/disks/request.ts';
import { rawScore, scoreDisks } from '../../../libs/decisions/placement/disks/score.ts';
import { fitDisks } from '../../../libs/decisions/placement/disks/search.ts';
import { findCondition, metaOf } from '../../../libs/model/resources/metadata.ts';
import type { AllocateDisk } from '../../../libs/model/volumes/allocator.ts';
import type { ChooseForClaim } from './replica-nodes.ts';

const POLICY = { strategy: 'spread', antiAffinity: {} } as const;
const TRIES_MAX = 3;

interface BindDependencies {
  readonly ledger: DiskLedger;
  readonly allocate: AllocateDisk;
  readonly chooseReplicas: ChooseForClaim;
  node(name: string): Promise<Node | undefined>;
  catchUp(): Promise<void>;
}

interface Placement {
  readonly node: string;
  readonly replicaNodes: string[];
}

function describeAsk(key: string, ledger: DiskLedger): string {
  const { needs, needsRestic } = ledger.requestOf(userOfClaim(key));
  const room = replicaCountOf(needs) > 0 ? `can replicate and has room for twice ${key}` : `has room for ${key}`;
  return needsRestic ? `has restic and ${room}` : room;
}

function isOpen(node: Node | undefined): boolean {
  const isTainted = node?.spec?.taints.some(({ effect }) => effect !== 'PreferNoSchedule');
  return (
    findCondition(node?.status?.conditions, 'Ready')?.status === 'True' && !node?.spec?.unschedulable && !isTainted
  );
}

/** The nodes on which the claim fits, the best first. */
function rankNodes(key: string, ledger: DiskLedger): string[] {
  const request = ledger.requestOf(userOfClaim(key));
  if (request.fault) refuse(request.fault.message);
  const scored = [...ledger.storageIndex.inventories.keys()].flatMap((node) => {
    const space = ledger.spaceOn(node);
    const fit = fitDisks(request, space, POLICY.strategy);
    return fit.fits ? [{ node, score: rawScore(scoreDisks(request, space, fit.choices, POLICY)) }] : [];
  });
  return scored.sort((a, b) => b.score - a.score || (a.node < b.node ? -1 : 1)).map(({ node }) => node);
}

/** Reserves the claim's space on the node and for its replicas, so that claims bound at the same time go elsewhere. */
function reserveOn(node: string, key: string, { ledger, chooseReplicas }: BindDependencies): Placement {
  const user = userOfClaim(key);
  ledger.release(user.uid);
  const replicaNodes = chooseReplicas(ledger.requestOf(user), node);
  ledger.reserve(user, node, POLICY.strategy, { nodes: replicaNodes });
  return { node, replicaNodes };
}

async function reserveBest(key: string, excluded: Set<string>, dependencies: BindDependencies): Promise<Placement> {
  const { ledger } = dependencies;
  const user = userOfClaim(key);
  for (;;) {
    const node = rankNodes(key, ledger).find((each) => !excluded.has(each));
    if (node === undefined) refuse(`no node that is ready and open to pods ${describeAsk(key, ledger)}`);
    excluded.add(node);
    ledger.reserve(user, node, POLICY.strategy);
    if (isOpen(await dependencies.node(node))) return reserveOn(node, key, dependencies);
    ledger.release(user.uid);
  }
}

/**
 * Has pod-source make the claim's volume on the given node, or else on the best one. The ledger here lacks the binds
 * that are in flight, so pod-source may refuse the best node. The next best is then tried.
 */
export async function bindClaim(
  { key, node }: BindClaimRequest,
  dependencies: BindDependencies,
): Promise<MessageInitShape<typeof BindClaimResponseSchema>> {
  const { ledger, allocate, catchUp } = dependencies;
  const { storageIndex } = ledger;
  const stored = () => {
    const claim = storageIndex.claims.get(key);
    if (claim === undefined) throw new BerthError('NotFound', `there is no claim ${JSON.stringify(key)}`);
    return storageIndex.volumeOf(claim);
  };
  const excluded = new Set<string>();
  await catchUp();
  for (let tries = 1; node !== '' || stored() === undefined; tries++) {
    try {
      const placement = node ? reserveOn(node, key, dependencies) : await reserveBest(key, excluded, dependencies);
      const refusal = await allocate({ case: 'bindClaim', value: { key, ...placement } });
      await catchUp();
      if (refusal === undefined) break;
      if (node !== '' || tries === TRIES_MAX) refuse(refusal);
    } finally {
      ledger.release(userOfClaim(key).uid);
    }
  }
  const volume = stored();
  return { volume: metaOf(volume ?? {}).name, allocation: volume?.spec?.allocation };
}
