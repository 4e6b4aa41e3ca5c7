import { clone, create } from '@bufbuild/protobuf';
import { type RepositoryAccess, RepositoryAccessSchema } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { type BackupSource, BackupSourceSchema } from '../../../../gen/berth/v1/backup_target_pb.ts';
import { BerthError, type ErrorCode, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import {
  admitBackupSource,
  confineBackupSource,
  isListedTarget,
} from '../../../../libs/decisions/admission/backup-targets.ts';
import { Field } from '../../../../libs/model/resources/field.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan } from '../../../../libs/model/tenants/plans.ts';
import {
  credentialsOf,
  decodePassphrase,
  repositoryPath,
  SECRET_KEYS,
} from '../../../../libs/model/volumes/backups.ts';
import { parseLocation } from '../../../../libs/transport/restic/location.ts';
import type { Api } from '../../context.ts';

type Sources = Pick<Api, 'store' | 'caches'>;

interface Request {
  /** The Secret's. If it is a tenant's, so are the limits. */
  readonly namespace: string;
  readonly source: BackupSource;
  /** In place of the Secret's data. */
  readonly data?: Readonly<Record<string, Uint8Array>>;
}

/** Throws what `check` refuses. */
export function checkFields(name: string, check: (field: Field) => void, code: ErrorCode = 'InvalidArgument'): void {
  const field = new Field().at(name);
  check(field);
  const [problem] = field.problems;
  if (problem) throw new BerthError(code, `${problem.field}: ${problem.message}`);
}

/** Whoever has the passphrase of the control plane's backups owns the cluster, so no node is given it under any name. */
async function refuseControlPlanePassphrase({ store, caches }: Sources, passphrase: string): Promise<void> {
  const keys = new Set<string>();
  for (const kind of [kinds.BackupPolicy, kinds.Backup]) {
    const informer = await caches.informer(kind);
    await informer.catchUp();
    for (const object of informer.items.values()) {
      if (object.spec?.controlPlane) keys.add(siblingKey(object, object.spec.controlPlane.secretName));
    }
  }
  for (const key of keys) {
    const bytes = (await store.getObject(kinds.Secret, key))?.data[SECRET_KEYS.passphrase];
    if (bytes && isPassphrase(bytes, passphrase)) {
      refuse(`its passphrase is the control plane's, in the Secret ${key}, which no node may have; use another`);
    }
  }
}

/** A malformed Secret of the control plane's must not stop the volumes' backups. */
function isPassphrase(bytes: Uint8Array, passphrase: string): boolean {
  try {
    return decodePassphrase(bytes) === passphrase;
  } catch {
    return false;
  }
}

/** What a node needs in order to open a claim's repository. All is checked here again, whoever wrote the object. */
export async function repositoryAccess(
  api: Sources,
  { namespace, data, ...request }: Request,
): Promise<RepositoryAccess> {
  const { store, caches } = api;
  const source = clone(BackupSourceSchema, request.source);
  checkFields('source', (field) => admitBackupSource(source, field));
  const { to = '', secretName: name = '' } = source.target ?? {};
  const home = (await store.getObject(kinds.Namespace, namespace)) ?? refuse(`there is no namespace ${namespace}`);
  const isTenants = ownerOf(home) !== '';
  const plan = isTenants ? computePlan((await caches.informer(kinds.Plan)).items, home).plan : undefined;
  if (isTenants)
    checkFields('source', (field) => confineBackupSource(source, field, { namespace, plan }), 'PermissionDenied');

  const given = data ?? (await store.getObject(kinds.Secret, keyOf({ namespace, name })))?.data;
  const credentials = credentialsOf(name, given ?? refuse(`there is no Secret ${name} in namespace ${namespace}`));
  // A tenant cannot read that passphrase, and must not be told when it has guessed it.
  if (!isTenants) await refuseControlPlanePassphrase(api, credentials.passphrase);
  const isBucket = parseLocation(to).kind === 'bucket';
  return create(RepositoryAccessSchema, {
    to,
    path: repositoryPath(source.namespace, source.claim),
    credentials: isBucket ? credentials : { passphrase: credentials.passphrase },
    publicOnly: isTenants && !isListedTarget(plan, to),
    untrusted: isTenants && isBucket,
  });
}
