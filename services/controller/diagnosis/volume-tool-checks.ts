import { kinds } from '../../../libs/model/resources/kinds.ts';
import { own } from '../../../libs/model/resources/metadata.ts';
import { canEnterPool } from '../../../libs/model/volumes/moves.ts';
import { counted, type DoctorFinding, findingsOf, someOf } from '../../../libs/transport/service/doctor-findings.ts';
import type { Caches } from '../caches.ts';

const { ok, note, warning } = findingsOf('volume tools');

/** For each thing that a node can lack, what that costs and how to fix it. */
const ADVICE = {
  rsync: {
    report: warning,
    cost: 'plain folders cannot be moved or snapshotted, and no file system is restored from a snapshot',
    fix: 'install rsync 3.2.4 or later there',
  },
  xfsprogs: {
    report: note,
    cost: 'a snapshot freezes its volume while it is copied, and moves pause for longer',
    fix: 'install xfsprogs there',
  },
  root: {
    report: note,
    cost: 'volumes are plain folders, with no limit to their size, slower moves, and snapshots only while they are still',
    fix: 'run the agent as root, with xfsprogs installed',
  },
};

/** For `doctor`: what would make the nodes' volumes quicker or safer. */
export function checkVolumeTools({ informer }: Caches): DoctorFinding[] {
  const inventories = informer(kinds.NodeLocalStorage).items;
  const findings = Object.entries(ADVICE).flatMap(([lack, { report, cost, fix }]) => {
    const lacking = [...inventories].flatMap(([node, { status }]) => {
      const problem = own(status?.lacks ?? {}, lack);
      return problem ? { node, problem } : [];
    });
    const [first] = lacking;
    return first ? report(`on ${someOf(lacking.map(({ node }) => node))} ${first.problem}, so ${cost}`, fix) : [];
  });
  const outside = [...informer(kinds.PersistentVolume).items.values()].filter((volume) => {
    const disks = inventories.get(volume.spec?.allocation?.node ?? '')?.status;
    return canEnterPool(volume) && disks?.transfer && !disks.lacks.xfsprogs && !volume.spec?.origin?.readOnly;
  });
  if (outside.length > 0) {
    const fix = 'move each with "berth volume move CLAIM --to NODE"; its own node will do';
    findings.push(note(`${counted(outside.length, 'volume')} outside a pool, where ${ADVICE.xfsprogs.cost}`, fix));
  }
  return findings.length > 0 ? findings : [ok('no node lacks any')];
}
