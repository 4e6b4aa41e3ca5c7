import { rm } from 'node:fs/promises';
import { createSecureContext, type SecureContext } from 'node:tls';
import { SyncResponseSchema } from '../../../gen/berth/internal/v1/feed_pb.ts';
import {
  type CertificateService,
  GetCertificateResponseSchema,
  type IngressRoute,
} from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { IngressSpec, IngressTls } from '../../../gen/berth/v1/network_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../../libs/basics/files/private-files.ts';
import { keyOf } from '../../../libs/model/resources/metadata.ts';
import type { FeedEntry } from '../../../libs/transport/feed/feed-source.ts';
import type { Client } from '../../../libs/transport/rpc/client.ts';
import { expiryMsOf } from '../../../libs/transport/trust/expiry.ts';
import { oldestFirst, wildcardOf } from './host-rules.ts';

/** The Ingresses' certificates. They are saved to a file, so HTTPS survives a restart while disconnected. */
export interface Certificates {
  /** For a name sent by SNI. */
  contextFor(host: string): SecureContext | undefined;
  expiriesMs(): number[];
  /** Fetches new certificates and drops unused ones. Returns the problems. A bad renewal keeps the old certificate. */
  reconcile(ingresses: Iterable<IngressRoute>, signal: AbortSignal): Promise<string[]>;
}

interface LoadedCertificate {
  readonly entry: FeedEntry;
  readonly context: SecureContext;
}

function load(entry: FeedEntry): LoadedCertificate {
  const { certificate, key } = fromBinary(GetCertificateResponseSchema, entry.value);
  return { entry, context: createSecureContext({ cert: Buffer.from(certificate), key: Buffer.from(key) }) };
}

/** An entry without a Secret, which apply warns about, gives no certificate. */
export function tlsOf(spec: IngressSpec | undefined): IngressTls[] {
  return spec?.tls.filter(({ secretName }) => secretName !== '') ?? [];
}

/** The Secret for each host. An entry without hosts covers those of its Ingress's rules. */
function secretsByHost(ingresses: readonly IngressRoute[]): Map<string, string> {
  const secrets = new Map<string, string>();
  for (const { namespace, spec } of ingresses) {
    for (const { hosts, secretName } of tlsOf(spec)) {
      const ruleHosts = spec?.rules.length ? spec.rules.map((rule) => rule.host) : [''];
      for (const host of hosts.length > 0 ? hosts : ruleHosts) {
        if (!secrets.has(host)) secrets.set(host, keyOf({ namespace, name: secretName }));
      }
    }
  }
  return secrets;
}

async function readSaved(file: string): Promise<Map<string, LoadedCertificate>> {
  try {
    const { entries } = fromBinary(SyncResponseSchema, (await readIfPresent(file)) ?? new Uint8Array());
    return new Map(entries.map((entry) => [entry.key, load(entry)]));
  } catch {
    // They are fetched again, and reported as a problem until then.
    return new Map();
  }
}

export async function openCertificates(file: string, client: Client<typeof CertificateService>): Promise<Certificates> {
  const loaded = await readSaved(file);
  let byHost = new Map<string, string>();
  let unsaved = false;

  async function refresh(ingress: IngressRoute, secret: string, signal: AbortSignal): Promise<void> {
    const { namespace, name } = ingress;
    const key = keyOf({ namespace, name: secret });
    const revision = ingress.secrets.find((each) => each.name === secret)?.revision;
    if (revision === undefined) {
      if (loaded.delete(key)) unsaved = true;
      throw new Error('it does not exist');
    }
    if (loaded.get(key)?.entry.revision === revision) return;
    const fetched = await client.getCertificate({ namespace, ingress: name, secret }, { signal });
    loaded.set(key, load({ key, revision, value: toBinary(GetCertificateResponseSchema, fetched), deleted: false }));
    unsaved = true;
  }

  async function save(): Promise<void> {
    const entries = [...loaded.values()].map(({ entry }) => entry);
    if (entries.length === 0) await rm(file, { force: true });
    else await writePrivateFile(file, toBinary(SyncResponseSchema, { entries }));
    unsaved = false;
  }

  return {
    contextFor: (host) => loaded.get(byHost.get(host) ?? byHost.get(wildcardOf(host)) ?? byHost.get('') ?? '')?.context,
    expiriesMs: () =>
      [...loaded.values()].map(({ entry }) =>
        expiryMsOf(fromBinary(GetCertificateResponseSchema, entry.value).certificate),
      ),
    async reconcile(ingresses, signal) {
      const ordered = oldestFirst(ingresses);
      byHost = secretsByHost(ordered);
      const problems: string[] = [];
      const unused = new Set(loaded.keys());
      for (const ingress of ordered) {
        for (const { secretName } of tlsOf(ingress.spec)) {
          unused.delete(keyOf({ namespace: ingress.namespace, name: secretName }));
          await refresh(ingress, secretName, signal).catch((error) => {
            problems.push(`Ingress ${keyOf(ingress)} cannot use Secret ${secretName}: ${messageOf(error)}`);
          });
        }
      }
      for (const key of unused) unsaved = loaded.delete(key);
      if (unsaved) await save().catch((error) => problems.push(`cannot save the certificates: ${messageOf(error)}`));
      return problems;
    },
  };
}
