import { isIP } from 'node:net';
import { create, equals } from '@bufbuild/protobuf';
import {
  type App,
  type AppSpec,
  AppSpecSchema,
  type AppStorage,
  type Domain,
  type Release,
  ReleaseSpecSchema,
} from '../../../gen/berth/v1/app_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import { PROCESS_TYPE, RELEASE_STEP, WEB } from '../../model/apps/names.ts';
import type { Field } from '../../model/resources/field.ts';
import { limits } from '../../model/resources/limits.ts';
import { own } from '../../model/resources/metadata.ts';
import { parseAmount } from '../../model/resources/quantity.ts';
import { checkName, checkOptionalName, type NameForm, nameForms } from './names.ts';
import { checkPath, checkQuantity, checkRange, createUniqueCheck, IMMUTABLE, isPresent } from './values.ts';

/** Short enough for the names of its Jobs. */
export const appNameForm: NameForm = {
  pattern: /^[a-z0-9]+(-[a-z0-9]+)*$/,
  maxLength: 40,
  advice: 'lower-case letters and digits, with single "-" between them',
};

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
  checkOptionalName(storage.plan, field.at('plan'), nameForms.subdomain);
  checkOptionalName(storage.storageClassName, field.at('storageClassName'), nameForms.subdomain);
  if ((storage.plan === '') === (storage.size === '')) field.refuse('needs either a plan or a size');
  const bytes = storage.size === '' ? undefined : checkQuantity('storage', storage.size, field.at('size'));
  if (bytes === 0) field.at('size').refuse('must be more than 0');
  if (before === undefined) return;
  for (const name of ['plan', 'storageClassName'] as const) {
    if (storage[name] !== before[name]) field.at(name).refuse('cannot be changed');
  }
  if (bytes && before.size !== '' && bytes < parseAmount('storage', before.size)) {
    field.at('size').refuse(`cannot shrink from ${before.size}`);
  }
}

export function admitApp(app: App, root: Field, existing: App | undefined): void {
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

export function admitRelease({ spec }: Release, root: Field, existing: Release | undefined): void {
  if (existing?.spec && spec && equals(ReleaseSpecSchema, spec, existing.spec)) return;
  root.at('spec').refuse('cannot be written: a release is made by a push, a deploy, a change of config or a rollback');
}

export function admitDomain({ spec }: Domain, root: Field, existing: Domain | undefined): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  // One whose namespace was deleted has no owner, until it is given another.
  if (existing?.spec?.owner !== spec.owner) checkName(spec.owner, field.at('owner'), nameForms.label);
  if (existing?.spec?.owner && existing.spec.owner !== spec.owner) field.at('owner').refuse(IMMUTABLE);
  field.each('delegates', spec.delegates, (namespace, item) => {
    if (namespace !== '*') checkName(namespace, item, nameForms.label);
  });
}
