import type { DownwardApiFile, KeyToPath, Volume } from '../../../gen/berth/v1/pod_pb.ts';

export interface KeyedFiles {
  readonly name: string;
  readonly items: readonly KeyToPath[];
  readonly optional: boolean;
}

/** At most one is set. */
export interface VolumeFileSource {
  readonly configMap?: KeyedFiles;
  readonly secret?: KeyedFiles;
  readonly downwardApi?: { readonly items: readonly DownwardApiFile[] };
}

export interface VolumeFiles {
  readonly sources: readonly VolumeFileSource[];
  readonly defaultMode?: number;
}

/** Any volume whose files Berth writes, in the form of a projected one. Undefined for the other sorts. */
export function volumeFilesOf({ configMap, secret, downwardApi, projected }: Volume): VolumeFiles | undefined {
  if (configMap) return { sources: [{ configMap }], defaultMode: configMap.defaultMode };
  if (secret) return { sources: [{ secret: { ...secret, name: secret.secretName } }], defaultMode: secret.defaultMode };
  if (downwardApi) return { sources: [{ downwardApi }], defaultMode: downwardApi.defaultMode };
  return projected;
}

export function fileSourcesOf(volumes: readonly Volume[]): VolumeFileSource[] {
  return volumes.flatMap((volume) => volumeFilesOf(volume)?.sources ?? []);
}
