import type { MessageInitShape } from '@bufbuild/protobuf';
import type { BindClaimRequest, BindClaimResponseSchema } from '../../../gen/berth/internal/v1/disks_pb.ts';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import type { DiskLedger } from '../../../libs/decisions/placement/disks/ledger.ts';
import { userOfClaim } from '../../../libs/decisions/placement/disks/request.ts';
import { rawScore, scoreDisks } from '../../../libs/decisions/placement/disks/score.ts';
import { fitDisks } from '../../../libs/decisions/placement/disks/search.ts';
import { findCondition, metaOf } from '../../../libs/model/resources/metadata.ts';
import type { AllocateDisk } from '../../../libs/model/volumes/allocator.ts';

const POLICY = { strategy: 'spread', antiAffinity: {} } as const;

export interface BindDependencies {
  readonly ledger: DiskLedger;
  readonly allocate: AllocateDisk;
  node(name: string): Promise<Node | undefined>;
  catchUp(): Promise<void>;
}

function isOpen(node: Node | undefined): boolean {
  const isTainted = node?.spec?.taints.some(({ effect }) => effect !== 'PreferNoSchedule');
  return (
    findCondition(node?.status?.conditions, 'Ready')?.status === 'True' && !node?.spec?.unschedulable && !isTainted
  );
}

/** The nodes with room for the claim, the best first. */
function rankNodes(key: string, ledger: DiskLedger): string[] {
  const request = ledger.requestOf(userOfClaim(key));
  if (request.fault) throw new BerthError('FailedPrecondition', request.fault.message);
  const scored = [...ledger.storageIndex.inventories.keys()].flatMap((node) => {
    const space = ledger.spaceOn(node);
    const fit = fitDisks(request, space, POLICY.strategy);
    return fit.fits ? [{ node, score: rawScore(scoreDisks(request, space, fit.choices, POLICY)) }] : [];
  });
  return scored.sort((a, b) => b.score - a.score || (a.node < b.node ? -1 : 1)).map(({ node }) => node);
}

/** Reserves room on the node, so that claims bound at the same time go elsewhere. */
async function reserveAnywhere(key: string, dependencies: BindDependencies): Promise<string> {
  const { ledger } = dependencies;
  const user = userOfClaim(key);
  const closed = new Set<string>();
  for (;;) {
    const node = rankNodes(key, ledger).find((each) => !closed.has(each));
    if (node === undefined)
      throw new BerthError('FailedPrecondition', `no node that is ready and open to pods has room for ${key}`);
    ledger.reserve(user, node, POLICY.strategy);
    if (isOpen(await dependencies.node(node))) return node;
    ledger.release(user.uid);
    closed.add(node);
  }
}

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
  await catchUp();
  if (stored() === undefined || node !== '') {
    try {
      const refusal = await allocate({
        case: 'bindClaim',
        value: { key, node: node || (await reserveAnywhere(key, dependencies)) },
      });
      if (refusal !== undefined) throw new BerthError('FailedPrecondition', refusal);
      await catchUp();
    } finally {
      ledger.release(userOfClaim(key).uid);
    }
  }
  const volume = stored();
  return { volume: metaOf(volume ?? {}).name, allocation: volume?.spec?.allocation };
}
