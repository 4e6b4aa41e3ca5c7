import type { Command } from 'commander';
import { OperationService } from '../../gen/berth/v1/operation_service_pb.ts';
import type { NodeLocalStorage, PersistentVolume } from '../../gen/berth/v1/volume_pb.ts';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { DiskLedger } from '../../libs/decisions/placement/disks/ledger.ts';
import { freeIn } from '../../libs/decisions/placement/disks/space.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { describeBytes } from '../../libs/model/resources/quantity.ts';
import { copiesOf } from '../../libs/model/volumes/copies.ts';
import { MAKE_POOL_HANDLER } from '../../libs/model/volumes/disk-steps.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { counted } from '../../libs/transport/service/doctor-findings.ts';
import { withClient } from '../connection/session.ts';
import { addExamples } from '../options/common.ts';
import { repeatedOption } from '../options/values.ts';
import { formatTable } from '../output/table.ts';

interface Options {
  readonly makePool?: string;
  readonly device: string[];
  readonly yes?: boolean;
}

const POOL_STEP = { timeoutSeconds: 60, expirySeconds: 10 };

const poolKey = (node: string, type: string, pool: string): string => `${node} ${type} ${pool}`;

/** For each pool, its replicas and clones: room that is reserved, but that no claim on that node accounts for. */
function describeCopies(volumes: readonly PersistentVolume[]): (pool: string) => string[] {
  const counts = new Map<string, number>();
  for (const { role, allocation } of volumes.flatMap(({ spec }) => copiesOf(spec))) {
    const key = allocation && `${role} ${poolKey(allocation.node, allocation.type, allocation.pool)}`;
    if (key) counts.set(key, (counts.get(key) ?? 0) + 1);
  }
  return (pool) =>
    ['Replica', 'Clone'].flatMap((role) => {
      const count = counts.get(`${role} ${pool}`);
      return count ? counted(count, role.toLowerCase()) : [];
    });
}

function rowsOf(storage: NodeLocalStorage, ledger: DiskLedger, copiesIn: (pool: string) => string[]): string[][] {
  const node = metaOf(storage).name;
  const { nodeStorageInfo: all, filteredStorageInfo: offered } = storage.status ?? {};
  const { pools } = ledger.spaceOn(node);
  const row = (type: string, { name, message }: { name: string; message: string }, bytes: bigint, notes: string[]) => {
    const pool = pools.find((each) => each.type === type && each.name === name);
    const free = pool ? describeBytes(freeIn(pool)) : 'not offered';
    const noted = [...notes.filter(Boolean), ...copiesIn(poolKey(node, type, name))];
    return [node, type, name, describeBytes(Number(bytes)), free, message || noted.join(', ')];
  };
  const devices = all?.deviceInfo.filter(({ name, message }) => message || offered?.devices.includes(name));
  return [
    all?.directories.map((each) =>
      row('Directory', each, each.allocatable, [each.path, each.sizeEnforced ? '' : 'sizes not enforced']),
    ),
    all?.volumeGroups.map((each) => row('LVM', each, each.allocatable, each.physicalVolumes)),
    all?.mountPoints.map((each) =>
      row('MountPoint', each, each.total, [each.device, each.fsType, each.readOnly ? 'read-only' : '']),
    ),
    devices?.map((each) =>
      row('Device', each, each.total, [each.path, each.mediaType, each.model, each.readOnly ? 'read-only' : '']),
    ),
  ].flatMap((rows) => rows ?? []);
}

async function showDisks(client: BerthClient, nodes: readonly string[]): Promise<void> {
  const [inventories, volumes, snapshots] = await Promise.all([
    client.list(kinds.NodeLocalStorage),
    client.list(kinds.PersistentVolume),
    client.list(kinds.VolumeSnapshot),
  ]);
  const unknown = nodes.find((node) => !inventories.some((each) => metaOf(each).name === node));
  if (unknown !== undefined)
    throw new BerthError('NotFound', `no node ${JSON.stringify(unknown)} has reported its disks`);
  const ledger = new DiskLedger();
  for (const object of [...inventories, ...volumes, ...snapshots]) ledger.set(object);
  const shown = inventories.filter((each) => nodes.length === 0 || nodes.includes(metaOf(each).name));
  const copiesIn = describeCopies(volumes);
  const rows = shown.flatMap((each) => rowsOf(each, ledger, copiesIn));
  process.stdout.write(formatTable(['NODE', 'TYPE', 'NAME', 'SIZE', 'UNRESERVED', 'NOTES'], rows));
}

async function makePool(client: BerthClient, node: string, { makePool: name, device, yes }: Options): Promise<void> {
  const handler = { name: MAKE_POOL_HANDLER, data: { order: JSON.stringify({ name, disks: device }) } };
  const step = { name: 'make-pool', nodes: [node], commands: [{ handler }], ...POOL_STEP };
  const operations = createClient(OperationService, client.channel);
  const { results } = await operations.runStep({ step, dryRun: !yes }, { timeoutMs: 2000 * POOL_STEP.timeoutSeconds });
  const [result] = results;
  if (result?.phase !== 'Succeeded') refuse(`${node}: ${result?.message}`);
  const report: string = JSON.parse(Buffer.from(result.output).toString());
  for (const line of report.split('\n')) console.log(printable(line));
  if (!yes) console.error('Nothing was changed. Add --yes to make it.');
}

export function addDisks(parent: Command): void {
  const command: Command = parent
    .command('disks')
    .description('Show the disks that nodes offer, or make an LVM volume group of blank ones.')
    .argument('[nodes...]')
    .option('--make-pool <name>', 'preview making a volume group on one node')
    .option('--device <path>', 'a blank disk for it; repeat for more', repeatedOption, [])
    .option('--yes', 'really make it');
  addExamples(command, 'berth node disks', 'berth node disks n17 --make-pool fast --device /dev/disk/by-id/nvme-S64H');
  command.action((nodes: string[], options: Options) => {
    const [node] = nodes;
    if (options.makePool === undefined) {
      if (options.device.length > 0 || options.yes) command.error('error: --device and --yes go with --make-pool');
      return withClient((client) => showDisks(client, nodes));
    }
    if (!node || nodes.length > 1 || options.device.length === 0) {
      command.error('error: --make-pool needs one node and at least one --device');
    }
    return withClient((client) => makePool(client, node, options));
  });
}
