import type { Secret } from '../../../gen/berth/v1/config_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf, siblingKey } from '../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../libs/model/resources/object-operations.ts';
import { RESTORE_SECRET_TYPE } from '../../../libs/model/volumes/backups.ts';
import { createTaskQueue } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';

/** Deletes the Secret that the CLI made for a restore, once its claims have been filled or deleted. */
export function startRestoreSecretCleanup(term: Term, context: ControllerContext): void {
  const [secrets, claims] = [context.informer(kinds.Secret), context.informer(kinds.PersistentVolumeClaim)];

  function isNeeded(secret: Secret): boolean {
    const { name, ownerReferences } = metaOf(secret);
    return ownerReferences.some((owner) => {
      const { spec, status } = claims.items.get(siblingKey(secret, owner.name)) ?? {};
      return spec?.fromBackup?.target?.secretName === name && status?.phase !== 'Bound';
    });
  }

  async function handle(key: string): Promise<void> {
    const secret = secrets.items.get(key);
    if (secret?.type !== RESTORE_SECRET_TYPE || isNeeded(secret)) return;
    // The claims are written with their Secret or before it, but their feed may lag behind.
    await claims.catchUp();
    if (isNeeded(secret)) return;
    if (!(await context.commit([[removeObject(secret)]]))) throw new BerthError('Aborted', `${key} has changed`);
  }

  const queue = createTaskQueue({ workers: 1, log: term.log.child({ controller: 'restore secrets' }), handle });
  const examine = (key: string): void => {
    if (secrets.items.get(key)?.type === RESTORE_SECRET_TYPE) queue.add(key);
  };
  for (const key of secrets.items.keys()) examine(key);
  secrets.onChange(examine, term.signal);
  claims.onChange((_key, _next, previous) => {
    const name = previous?.spec?.fromBackup?.target?.secretName;
    if (name) examine(siblingKey(previous, name));
  }, term.signal);
  term.addRunnable('restore secrets', queue);
}
