import type { MessageInitShape } from '@bufbuild/protobuf';
import type { ExportResponseSchema } from '../../../gen/berth/internal/v1/backup_pb.ts';
import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { entryBytes } from '../../../libs/transport/feed/feed-source.ts';
import type { Collections } from '../contents/collections.ts';

const CHUNK_BYTES = 1024 * 1024;

/** Every entry as of the first response, for a backup. */
export function* exportEntries(collections: Collections): Iterable<MessageInitShape<typeof ExportResponseSchema>> {
  // The head's revision is not used: it may be ahead of the collections, by a commit that nobody has been told of.
  let revision = 0n;
  const copies = collections.names().map((collection) => {
    const feed = collections.feed(collection);
    if (feed.revision() > revision) revision = feed.revision();
    return { collection, entries: [...feed.entries.values()] };
  });
  for (const { collection, entries } of copies) {
    for (const chunk of chunksOf(entries, CHUNK_BYTES, entryBytes)) {
      yield { revision, entries: chunk.map((entry) => ({ ...entry, collection })) };
    }
  }
}
