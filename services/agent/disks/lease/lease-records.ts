import { join } from 'node:path';
import { fromJson, type JsonValue, toJson } from '@bufbuild/protobuf';
import { type TransferEndpoint, TransferEndpointSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import type { WantedVolumes } from '../context.ts';
import { parseSaved } from '../copies/records.ts';

const SAVE_RETRY_MS = 2_000;

/** What a node must remember of failovers, beyond its PodSnapshot. Changes hold at once, and are then saved. */
export interface LeaseRecords {
  /** By volume, the generation of the primary copy that was here when another took its place. */
  readonly superseded: ReadonlyMap<string, number>;
  setSuperseded(id: string, generation: number | undefined): void;
  /** A node that lost a volume in its last failover. It is no longer a peer, and must still be told that when it asks. */
  formerPrimary(node: string): TransferEndpoint | undefined;
  follow(wanted: WantedVolumes): void;
}

interface Saved {
  readonly superseded: [id: string, generation: number][];
  readonly formerPrimaries: [node: string, endpoint: JsonValue][];
}

const isValid = ({ superseded, formerPrimaries }: Partial<Saved>): boolean =>
  Array.isArray(superseded) && Array.isArray(formerPrimaries);

export async function openLeaseRecords(nodeFolder: string, log: Logger, signal: AbortSignal): Promise<LeaseRecords> {
  const file = join(nodeFolder, 'disks', 'failovers.json');
  const bytes = await readIfPresent(file);
  const saved = bytes && parseSaved(bytes, file, isValid);
  const superseded = new Map(saved?.superseded);
  const former = new Map(saved?.formerPrimaries.map(([node, json]) => [node, fromJson(TransferEndpointSchema, json)]));
  const serially = createLimiter(1);
  let lastPeers: WantedVolumes['peers'] = new Map();
  let retry: NodeJS.Timeout | undefined;

  function save(): void {
    const formerPrimaries = [...former].map(([node, endpoint]) => [node, toJson(TransferEndpointSchema, endpoint)]);
    const text = JSON.stringify({ superseded: [...superseded], formerPrimaries });
    serially(() => writePrivateFile(file, text)).catch((err) => {
      log.error({ err }, 'record of failovers not saved');
      clearTimeout(retry);
      retry = setTimeout(() => signal.aborted || save(), SAVE_RETRY_MS).unref();
    });
  }

  return {
    superseded,
    formerPrimary: (node) => former.get(node),
    setSuperseded(id, generation) {
      if (generation === undefined) superseded.delete(id);
      else superseded.set(id, generation);
      save();
    },
    follow({ volumes, peers }) {
      const losers = new Set([...volumes.values()].map(({ status }) => status?.lastFailover?.from));
      const added = [...lastPeers].filter(([node]) => losers.has(node) && !peers.has(node));
      const dropped = [...former.keys()].filter((node) => !losers.has(node));
      for (const [node, endpoint] of added) former.set(node, endpoint);
      for (const node of dropped) former.delete(node);
      if (added.length + dropped.length > 0) save();
      lastPeers = peers;
    },
  };
}
