import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { create } from '@bufbuild/protobuf';
import type { BackupPolicy } from '../../gen/berth/v1/backup_policy_pb.ts';
import { type Secret, SecretSchema } from '../../gen/berth/v1/config_pb.ts';
import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { invalid, messageOf, refuse } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { type AnyObject, kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { matchesSelector } from '../../libs/model/resources/selectors.ts';
import { ownerOf } from '../../libs/model/tenants/namespaces.ts';
import { reachesNamespace } from '../../libs/model/volumes/backup-runs.ts';
import { decodePassphrase, SECRET_KEYS } from '../../libs/model/volumes/backups.ts';
import { formatLocation, type Location, parseLocation } from '../../libs/transport/restic/location.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import type { NamespacedName } from '../objects/targets.ts';

export interface CredentialOptions {
  readonly namespace: string;
  readonly passphraseFile?: string;
  readonly secret?: string;
}

export type SecretData = Record<string, Uint8Array>;

/** Where backups are, and what opens them: a stored Secret, or else `data`. */
export interface ChosenTarget {
  readonly to: string;
  /** The Secret's. */
  readonly namespace: string;
  readonly secretName?: string;
  readonly data?: SecretData;
  readonly policy?: BackupPolicy;
}

function readOr(file: string, source: string): Promise<Buffer> {
  return readFile(file).catch((error) => invalid(`${source}: cannot read ${file}: ${messageOf(error)}`));
}

/** What a Secret for this location holds, from a passphrase's file and the variables that AWS's tools read. */
export async function readCredentials(location: Location, file: string | undefined): Promise<SecretData> {
  const { env } = process;
  const passphrase = decodePassphrase(
    file ? await readOr(file, '--passphrase-file') : Buffer.from(env.BERTH_PASSPHRASE ?? ''),
  );
  if (passphrase === '') invalid(file ? `--passphrase-file: ${file} is empty` : 'give --passphrase-file or --secret');
  const data: SecretData = { [SECRET_KEYS.passphrase]: Buffer.from(passphrase) };
  if (location.kind === 'folder') return data;
  const { accessKeyId, secretAccessKey, sessionToken, region, certificate } = SECRET_KEYS;
  if (!env[accessKeyId] || !env[secretAccessKey]) invalid(`a bucket needs $${accessKeyId} and $${secretAccessKey}`);
  for (const key of [accessKeyId, secretAccessKey, sessionToken, region]) {
    const value = (key === region && env.AWS_REGION) || env[key];
    if (value) data[key] = Buffer.from(value);
  }
  if (env.AWS_CA_BUNDLE) data[certificate] = await readOr(env.AWS_CA_BUNDLE, '$AWS_CA_BUNDLE');
  return data;
}

export function readLocation(text: string): Location {
  try {
    return parseLocation(text);
  } catch (error) {
    return invalid(`the target ${messageOf(error)}`);
  }
}

async function policyOf(client: BerthClient, { namespace, name }: NamespacedName, flag: string): Promise<BackupPolicy> {
  const [claim, home, policies] = await Promise.all([
    client.get(kinds.PersistentVolumeClaim, name, namespace),
    client.get(kinds.Namespace, namespace),
    client.list(kinds.BackupPolicy),
  ]);
  if (claim === undefined)
    refuse(`there is no claim ${name} in namespace ${namespace}; say where its backups are, with ${flag}`);
  const [policy, ...others] = policies.filter((each) => {
    const selector = each.spec?.selector;
    return selector && reachesNamespace(each, home) && matchesSelector(selector, metaOf(claim).labels);
  });
  if (policy === undefined) refuse(`no BackupPolicy picks claim ${name}; give ${flag}`);
  if (others.some(({ spec }) => spec?.target?.to !== policy.spec?.target?.to)) {
    const targets = [policy, ...others].map((each) => `${keyOf(metaOf(each))} (${each.spec?.target?.to})`);
    refuse(`several policies pick claim ${name}: ${targets.join(', ')}; choose a target with ${flag}`);
  }
  return policy;
}

/** The target that `flag` gave, or else that of the claim's policy. */
export async function chooseTarget(
  client: BerthClient,
  claim: NamespacedName,
  { flag, to, namespace, passphraseFile, secret }: CredentialOptions & { flag: string; to: string | undefined },
): Promise<ChosenTarget> {
  if (passphraseFile && secret) invalid('give either --passphrase-file or --secret');
  if (to === undefined) {
    if (passphraseFile || secret) invalid(`say where the backups are, with ${flag} FOLDER|URL`);
    const policy = await policyOf(client, claim, flag);
    const { to: its = '', secretName } = policy.spec?.target ?? {};
    return { to: its, namespace: metaOf(policy).namespace, secretName, policy };
  }
  const location = readLocation(to);
  const credentials = secret ? { secretName: secret } : { data: await readCredentials(location, passphraseFile) };
  return { to: formatLocation(location), namespace, ...credentials };
}

/** Whether a Secret put in this namespace would be read by a tenant other than the caller. */
export async function isAnothers(client: BerthClient, namespace: string): Promise<boolean> {
  if (ownerOf(await client.get(kinds.Namespace, namespace)) === '') return false;
  return (await createClient(TokenService, client.channel).getIdentity({})).info?.scope === undefined;
}

/** A name that starts as `base` does, and is new. */
export function uniqueName(base: string): string {
  return `${base.slice(0, 200).replace(/\W+$/, '')}-${randomBytes(3).toString('hex')}`;
}

/** It is applied with its owners, whose uids are not known yet. The controller deletes it when they are done with it. */
export function temporarySecret(name: string, data: SecretData, owners: readonly AnyObject[], type?: string): Secret {
  const ownerReferences = owners.map((owner) => ({ kind: kindOf(owner).name, name: metaOf(owner).name }));
  return create(SecretSchema, {
    metadata: { namespace: owners[0]?.metadata?.namespace, name, ownerReferences },
    type,
    data,
  });
}
