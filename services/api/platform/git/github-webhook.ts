import { createHmac, timingSafeEqual } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import type { App, Release } from '../../../../gen/berth/v1/app_pb.ts';
import type { Secret } from '../../../../gen/berth/v1/config_pb.ts';
import { invalid, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { appNames, githubKeys } from '../../../../libs/model/apps/names.ts';
import { numberOf, planRelease } from '../../../../libs/model/apps/releases.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import { defineIndex } from '../../../../libs/transport/feed/indexes.ts';
import type { HttpAuditSummary } from '../../audit/http-auditor.ts';
import { deny } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { bodyOf, parseJson } from '../../transport/http/bodies.ts';
import { type Exchange, reply } from '../../transport/http/server.ts';
import type { Platform } from '../context.ts';
import { releasesOf, updateApp } from '../releases/store-release.ts';
import { storeCommit } from '../sources/store-source.ts';
import { deployBranchesOf, openRepository } from './repository.ts';
import { collectGarbage } from './shallow.ts';

const DELIVERY = { what: 'the delivery', maxBytes: 5 * 1024 * 1024 };
const FETCH_TIMEOUT_MS = 5 * 60_000;

const appsByRepository = defineIndex(({ spec }: App) => (spec?.github ? [spec.github.repository.toLowerCase()] : []));

interface LinkedApp {
  readonly app: App;
  readonly secret: Secret;
}

interface PushEvent {
  readonly branch: string;
  readonly commit: string;
  readonly compareUrl: string;
  readonly pusher: string;
  readonly delivery: string;
}

function textAt(value: unknown, ...path: string[]): string {
  const found = path.reduce((parent, key) => (parent as Record<string, unknown> | null)?.[key], value);
  return typeof found === 'string' ? found.slice(0, 300) : '';
}

function isSignedBy({ data }: Secret, body: Buffer, signature: string): boolean {
  const key = data[githubKeys.webhookSecret];
  if (!key?.length || !/^sha256=[0-9a-f]{64}$/.test(signature)) return false;
  return timingSafeEqual(createHmac('sha256', key).update(body).digest(), Buffer.from(signature.slice(7), 'hex'));
}

/**
 * The apps linked to the repository whose webhook secret signed the body. The unverified body is trusted only to name
 * that repository.
 */
async function verifiedApps(api: Api, repository: string, body: Buffer, signature: string): Promise<LinkedApp[]> {
  const apps = await api.caches.informer(kinds.App);
  const linked: LinkedApp[] = [];
  const keys = appsByRepository(apps, repository.toLowerCase()).sort();
  for (const app of keys.flatMap((key) => apps.items.get(key) ?? [])) {
    const secret = await api.store.getObject(kinds.Secret, siblingKey(app, appNames.github(metaOf(app).name)));
    if (secret && isSignedBy(secret, body, signature)) linked.push({ app, secret });
  }
  return linked;
}

/** The delivery's id is not signed, so a repeat is also recognized by its commit and compare URL. */
function isRedeliveryOf({ delivery, commit, compareUrl }: PushEvent, { spec }: Release): boolean {
  const source = spec?.cause === 'github' ? spec.source : undefined;
  return (
    (delivery !== '' && source?.delivery === delivery) ||
    (source?.commit === commit && source.compareUrl === compareUrl)
  );
}

async function releaseCommit(platform: Platform, { app, secret }: LinkedApp, event: PushEvent): Promise<string> {
  const { store, settings } = platform;
  const { branch, commit, compareUrl, delivery } = event;
  if (!deployBranchesOf(app).includes(branch)) return 'ignored, since that is not the branch that deploys';
  const earlier = async (): Promise<Release | undefined> =>
    (await releasesOf(store, app)).find((each) => isRedeliveryOf(event, each));
  if (await earlier()) return 'ignored, since it was delivered before';

  const name = app.spec?.github?.repository ?? '';
  const token = Buffer.from(secret.data[githubKeys.token] ?? [])
    .toString()
    .trim();
  const login = `Authorization: Basic ${Buffer.from(`x-access-token:${token}`).toString('base64')}`;
  const repository = await openRepository(platform, app);
  // The address comes from the link, never from the delivery.
  const url = `${settings.githubUrl}/${name}.git`;
  await repository.git(['fetch', '--quiet', '--no-tags', '--no-write-fetch-head', url, commit], {
    config: token ? [[`http.${settings.githubUrl}/.extraHeader`, login]] : [],
    timeoutMs: FETCH_TIMEOUT_MS,
  });
  const { description, source, warning } = await storeCommit(platform, app, repository, commit);
  void collectGarbage(repository);
  const spec = {
    cause: 'github',
    author: `github:${event.pusher}`,
    description,
    source: { ...source, branch, repository: name, compareUrl, delivery },
  };
  const { number } = await updateApp(store, app, async (current) => {
    const existing = await earlier();
    return existing ? { number: numberOf(existing), transaction: [] } : planRelease({ ...current, spec });
  });
  return `building v${number}${warning ? `; ${warning}` : ''}`;
}

export async function handleWebhook(platform: Platform, { request, response }: Exchange): Promise<HttpAuditSummary> {
  const header = (name: string): string => String(request.headers[name] ?? '').slice(0, 100);
  const body = await buffer(bodyOf(request, DELIVERY));
  const asForm = header('content-type').startsWith('application/x-www-form-urlencoded');
  const json = asForm ? (new URLSearchParams(String(body)).get('payload') ?? '') : String(body);
  const payload = parseJson(json, DELIVERY.what);
  const repository = textAt(payload, 'repository', 'full_name');
  const linked = await verifiedApps(platform, repository, body, header('x-hub-signature-256'));
  if (linked.length === 0) deny('the signature is not that of any app linked to this repository');
  const branch = /^refs\/heads\/(.+)$/.exec(textAt(payload, 'ref'))?.[1];
  const [commit, pusher] = [textAt(payload, 'after'), textAt(payload, 'pusher', 'name')];
  const signed = {
    actor: { role: 'webhook', subject: `github:${pusher}`, tokenId: '' },
    objects: linked.map(({ app }) => `App/${keyOf(metaOf(app))}`),
  };
  function ignore(why: string): HttpAuditSummary {
    reply(response, why);
    return { ...signed, detail: why };
  }
  if (header('x-github-event') !== 'push' || !branch) return ignore('ignored, since it is no push to a branch');
  if (payload.deleted === true || /^0+$/.test(commit)) return ignore('ignored, since the branch was deleted');
  if (!/^[0-9a-f]{40}$/.test(commit)) invalid('"after" is not a commit of 40 hex digits');

  const compareUrl = textAt(payload, 'compare');
  const event = { branch, commit, compareUrl, pusher, delivery: header('x-github-delivery') };
  const outcomes = await Promise.allSettled(linked.map((each) => releaseCommit(platform, each, event)));
  const lines = outcomes.map((outcome, index) => {
    const result = outcome.status === 'fulfilled' ? outcome.value : messageOf(outcome.reason);
    return `${keyOf(metaOf(linked[index]?.app ?? {}))}: ${result}`;
  });
  const failed = outcomes.some(({ status }) => status === 'rejected');
  reply(response, lines.join('\n'), failed ? 502 : 200);
  return { ...signed, detail: `${branch} ${commit}`, outcome: failed ? 'Aborted' : 'Ok' };
}
