import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import {
  type GetPodConfigResponse,
  GetPodConfigResponseSchema,
  NodeService,
} from '../../../../gen/berth/internal/v1/node_pb.ts';
import { fromBinary, toBinary } from '../../../../libs/basics/codec/codec.ts';
import { hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../../../libs/basics/files/private-files.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { type Channel, createClient } from '../../../../libs/transport/rpc/client.ts';
import type { WantedPod } from '../pod-state.ts';
import { configError } from './downward.ts';

export type PodConfig = GetPodConfigResponse;
export type ConfigKind = 'ConfigMap' | 'Secret';

/** The first call is short, since there is a saved copy to fall back on, or another replica to ask. */
const FIRST_TIMEOUT_MS = 2_000;

/** A ConfigMap's or Secret's keys. Undefined when it does not exist and is `optional`. */
export function dataOf(
  config: PodConfig,
  kind: ConfigKind,
  { name, optional }: { name: string; optional: boolean },
): Map<string, Buffer> | undefined {
  const object = (kind === 'Secret' ? config.secrets : config.configMaps).find((each) => metaOf(each).name === name);
  if (object === undefined && optional) return undefined;
  if (object === undefined) throw configError(`${kind} "${name}" does not exist`);
  const data: Record<string, string | Uint8Array> = {
    ...object.data,
    ...('binaryData' in object && object.binaryData),
  };
  return new Map(Object.entries(data).map(([key, value]) => [key, Buffer.from(value)]));
}

export function missingKey(kind: ConfigKind, name: string, key: string): Error {
  return configError(`${kind} "${name}" has no key "${key}"`);
}

/** Fetches a pod's config, and keeps a private copy so that it can restart while the servers are out of reach. */
export function createConfigSource(
  api: Channel,
  { metadata, isStatic }: WantedPod,
  folder: string,
): () => Promise<PodConfig> {
  const path = join(folder, 'config.bin');
  const { namespace, name } = metadata;
  /** The last write failed, so what the file seems to hold may not be on disk. */
  let unproved = false;
  let fetching: Promise<PodConfig> | undefined;

  async function fetchOrLoad(): Promise<PodConfig> {
    if (isStatic) return create(GetPodConfigResponseSchema);
    const copy = await readIfPresent(path);
    let config: PodConfig;
    try {
      const { getPodConfig } = createClient(NodeService, api);
      config = await getPodConfig({ namespace, name }, { timeoutMs: FIRST_TIMEOUT_MS }).catch((error) => {
        if (copy || !hasCode(error, 'DeadlineExceeded')) throw error;
        return getPodConfig({ namespace, name });
      });
    } catch (error) {
      if (copy) return fromBinary(GetPodConfigResponseSchema, copy);
      throw configError(`cannot fetch the pod's ConfigMaps, Secrets and Services: ${messageOf(error)}`);
    }
    const bytes = toBinary(GetPodConfigResponseSchema, config);
    // Even the first copy is flushed. A truncated one would parse as a config without its Secrets or its tenant's user.
    if (unproved || !copy?.equals(bytes)) {
      unproved = true;
      await writePrivateFile(path, bytes);
      unproved = false;
    }
    return config;
  }

  return () => {
    fetching ??= fetchOrLoad().finally(() => {
      fetching = undefined;
    });
    return fetching;
  };
}
