import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { NamespaceSchema } from '../../gen/berth/v1/cluster_pb.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import { DEFAULT_NAMESPACE } from '../../libs/resources/kinds.ts';
import { newMetadata } from '../../libs/resources/metadata.ts';
import { homeFiles, readIfPresent, readOrCreateSecret, writePrivateFile } from '../../libs/service/home.ts';
import { putObject } from '../../libs/store/operations.ts';
import type { Store } from '../../libs/store/store.ts';
import { newToken, putCredential } from './credentials.ts';

export async function ensureAuthority(home: string): Promise<void> {
  if (await readIfPresent(join(home, 'ca.crt'))) return;
  const { certificate, key } = await (await import('./certificate-authority.ts')).createAuthority();
  // The certificate goes last: it is the sign that both were written.
  await writePrivateFile(join(home, 'ca.key'), key);
  await writePrivateFile(join(home, 'ca.crt'), certificate);
}

/** Whoever can read the home folder is an administrator: its token is made if missing, and honoured on every start. */
export async function ensureFirstObjects(home: string, store: Store): Promise<void> {
  const path = homeFiles.adminToken(home);
  const token = await readOrCreateSecret(path, () => newToken(`admin/${randomBytes(6).toString('hex')}`));
  if (!/^admin\/\w+:[\w-]{32,}$/.test(token)) {
    throw new BerthError('FailedPrecondition', `${path} holds no administrator's token; remove it to get a new one`);
  }
  const namespace = create(NamespaceSchema, { metadata: newMetadata({ name: DEFAULT_NAMESPACE }) });
  await store.commit([[putCredential(token, { role: 'admin', subject: 'admin' })], [putObject(namespace)]]);
}
