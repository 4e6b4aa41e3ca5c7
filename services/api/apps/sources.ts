import type { App } from '../../../gen/berth/v1/app_pb.ts';
import { metaOf } from '../../../libs/resources/metadata.ts';
import { inspectArchive } from './archive.ts';
import { blobKeys, withSpooled } from './blobs/blob-store.ts';
import type { Platform } from './platform.ts';

/** Checks a gzipped tar of an app's code, and keeps it where any replica can hand it to the build. */
export function storeSource(
  platform: Platform,
  app: App,
  archive: AsyncIterable<Uint8Array>,
): Promise<{ digest: string; dockerfile: boolean }> {
  return withSpooled(platform.home, archive, async ({ file, digest }) => {
    const { dockerfile } = await inspectArchive(file, platform.settings.maxSlugSize);
    await (await platform.blobs()).put(blobKeys.of(metaOf(app).uid, digest), file);
    return { digest, dockerfile };
  });
}
