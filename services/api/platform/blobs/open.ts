import { join } from 'node:path';
import type { BlobStore } from './blob-store.ts';

/** Where this server keeps slugs when it is given no store. */
export const defaultSlugStore = (home: string): string => join(home, 'api', 'slugs');

/** Files go under the cluster's id, so clusters that share a folder or a bucket never sweep each other's files. */
export async function openBlobs(home: string, slugStore: string, clusterId: string): Promise<BlobStore> {
  const place = `${slugStore || defaultSlugStore(home)}/${clusterId}`;
  if (place.startsWith('s3+')) return (await import('./s3.ts')).openS3Store(place.slice(3), process.env);
  return (await import('./folder.ts')).openFolderStore(place);
}
