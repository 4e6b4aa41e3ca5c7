import { isIP } from 'node:net';
import { create } from '@bufbuild/protobuf';
import { type App, type AppSpec, AppSpecSchema, type AppStorage } from '../../../../gen/berth/v1/app_pb.ts';
import { quote } from '../../../basics/text/wording.ts';
import { PROCESS_TYPE, RELEASE_STEP, WEB } from '../../../model/apps/names.ts';
import { appHealth } from '../../../model/health/platform-health.ts';
import { formatLabels, formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { limits } from '../../../model/resources/limits.ts';
import { keyOf, metaOf, own, withNextGeneration } from '../../../model/resources/metadata.ts';
import { putObject, removeObject } from '../../../model/resources/object-operations.ts';
import type { Transaction } from '../../../transport/store/operations.ts';
import { checkAppStorage } from '../../admission/app-storage.ts';
import { checkName, checkOptionalName, type NameForm, nameForms } from '../../admission/names.ts';
import { checkPath, checkRange, createUniqueCheck } from '../../admission/values.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import type { Stored } from '../kind-storage.ts';
import type { DeletionRequest } from '../requests.ts';
import { linkTerm } from './addon.ts';
import { checkChosenPlans, planTermsOf } from './plan-choice.ts';

const branchForm: NameForm = { pattern: /^\w[-\w./]*$/, maxLength: 200, advice: 'the name of a git branch' };
const repositoryForm: NameForm = { pattern: /^\w[-\w]*\/(?!\.+$)[-\w.]+$/, maxLength: 140, advice: '"owner/name"' };
const BUILDPACK = /^(https?:\/\/[^\s/@#]+|file:\/\/)\/[^\s#]+(#\w[-\w./]*)?$/;

function checkHost(host: string, field: Field): void {
  if (isIP(host)) field.refuse('must be a host name, not an address');
  else checkName(host, field, nameForms.subdomain);
}

function checkScale({ scale, storage }: AppSpec, field: Field): void {
  for (const [process, count] of Object.entries(scale)) {
    if (!PROCESS_TYPE.test(process)) field.item(process).refuse(`${quote(process)} cannot be a process type`);
    if (process === RELEASE_STEP) field.item(process).refuse('runs once for each release, and cannot be scaled');
    checkRange(count, field.item(process), 0, limits.replicas);
  }
  if (storage && (own(scale, WEB) ?? 1) > 1) field.item(WEB).refuse('must be at most 1 in an app with a volume');
}

function admitStorage(storage: AppStorage | undefined, field: Field, before: AppStorage | undefined): void {
  if (storage === undefined) {
    if (before) field.refuse('cannot be removed; delete the app, which keeps its volume');
    return;
  }
  storage.mountPath ||= '/data';
  checkPath(storage.mountPath, field.at('mountPath'), 'absolute');
  if ((storage.plan === '') === (storage.size === '')) field.refuseMissing('needs either a plan or a size');
  checkAppStorage(storage, field, before);
}

function admitApp(app: App, root: Field, existing: App | undefined): void {
  app.spec ??= create(AppSpecSchema);
  const { spec } = app;
  const field = root.at('spec');
  spec.autoDeploy ??= true;
  spec.expireAfterMinutes ||= 20;
  spec.readyTimeoutSeconds ||= 60;
  checkRange(spec.expireAfterMinutes, field.at('expireAfterMinutes'), 1);
  checkRange(spec.readyTimeoutSeconds, field.at('readyTimeoutSeconds'), 1, 3600);
  checkOptionalName(spec.plan, field.at('plan'), nameForms.subdomain);
  checkOptionalName(spec.branch, field.at('branch'), branchForm);
  if (spec.sourcePath !== '') checkPath(spec.sourcePath, field.at('sourcePath'), 'relative');
  checkScale(spec, field.at('scale'));
  const checkUniqueHost = createUniqueCheck();
  field.each('domains', spec.domains, (host, item) => {
    checkHost(host, item);
    checkUniqueHost(host, item);
  });
  field.each('buildpacks', spec.buildpacks, (url, item) => {
    if (!BUILDPACK.test(url)) item.refuse('must be the http, https or file URL of a git repository, with no password');
  });
  if (!/^(\/[!-~]*)?$/.test(spec.healthPath)) field.at('healthPath').refuse('must start with "/" and have no spaces');
  if (spec.github) checkName(spec.github.repository, field.at('github.repository'), repositoryForm);
  admitStorage(spec.storage, field.at('storage'), existing?.spec?.storage);
}

/**
 * A link names its app, so it has to go with the app, or the next app of that name would be given the data. The links of
 * all the apps that are being deleted are dropped at once, so apps that share an add-on conflict only once.
 */
async function deleteApp({ object }: Stored<App>, { find, deletes }: DeletionRequest): Promise<Transaction> {
  const { namespace } = metaOf(object);
  const unlinked = (await find(kinds.Addon, [linkTerm(keyOf(metaOf(object)))])).map((addon) => {
    const links = addon.spec?.links.filter(({ app }) => !deletes(kinds.App, keyOf({ namespace, name: app })));
    return withNextGeneration({ ...addon, spec: { ...addon.spec, links } });
  });
  return [removeObject(object), ...unlinked.map(putObject)];
}

export const appDefinition = defineKind(kinds.App, {
  nameForm: nameForms.app,
  admit: admitApp,
  admitInCluster: checkChosenPlans,
  delete: deleteApp,
  roles: TENANTS_WRITE,
  indexTerms: planTermsOf,
  health: appHealth,
  columns: {
    STATUS: (app) => appHealth(app).word,
    RELEASE: ({ status }) => (status?.currentRelease ? `v${status.currentRelease}` : undefined),
    HOSTS: ({ status }) => formatList(status?.hosts),
  },
  wideColumns: {
    PLAN: ({ spec, status }) => status?.allocation?.plan || spec?.plan,
    SCALE: ({ spec }) => formatLabels(spec?.scale),
  },
});
