import type { RepositoryAccess } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { ListBackupsResponseSchema } from '../../../../gen/berth/v1/volume_service_pb.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import { readBytesTag, readTag } from '../../../../libs/model/volumes/backups.ts';
import type { Repositories } from './repositories.ts';

/** So many fit in one message. */
const LISTED_MAX = 5_000;
const TAG_MAX_LENGTH = 128;

/** An encoded ListBackupsResponse. */
export function listBackups(
  repositories: Repositories,
  access: RepositoryAccess,
  signal: AbortSignal,
): Promise<Uint8Array> {
  return repositories.use(access, { kind: 'list', signal }, async ({ repository, scratch }) => {
    const { snapshots = [], damage } = (await repository.exists()) ? await repository.snapshots(scratch) : {};
    const backups = snapshots.slice(-LISTED_MAX).map(({ id, timeMs, tags }) => ({
      id,
      time: timestamp(timeMs),
      volumeBytes: BigInt(readBytesTag(tags, 'size')),
      volumeMode: readTag(tags, 'mode') === 'Block' ? 'Block' : 'Filesystem',
      policy: readTag(tags, 'policy').slice(0, TAG_MAX_LENGTH),
      run: readTag(tags, 'backup').slice(0, TAG_MAX_LENGTH),
      volume: readTag(tags, 'volume').slice(0, TAG_MAX_LENGTH),
    }));
    return toBinary(ListBackupsResponseSchema, { backups, damage: damage?.message });
  });
}
