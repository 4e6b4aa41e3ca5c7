import { create } from '@bufbuild/protobuf';
import { type Addon, type AddonSpec, AddonStorageSchema } from '../../../../gen/berth/v1/addon_pb.ts';
import { BerthError } from '../../../basics/errors/berth-error.ts';
import { type AddonType, addonTypes } from '../../../model/apps/addon-types.ts';
import { addonHealth } from '../../../model/health/platform-health.ts';
import { formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { keyOf, metaOf, splitKey } from '../../../model/resources/metadata.ts';
import { removeObject } from '../../../model/resources/object-operations.ts';
import type { Transaction } from '../../../transport/store/operations.ts';
import { checkAppStorage } from '../../admission/app-storage.ts';
import { checkLabels, checkName, checkOptionalName, type NameForm, nameForms } from '../../admission/names.ts';
import { checkImage } from '../../admission/tenant-limits.ts';
import { checkChoice, checkNoNul, checkOptionalChoice, checkPort, createUniqueCheck } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';
import type { Stored } from '../kind-storage.ts';
import type { DeletionRequest } from '../requests.ts';
import { checkChosenPlans, planTermsOf } from './plan-choice.ts';

const variableForm: NameForm = { pattern: /^[A-Za-z]\w*$/, maxLength: 200, advice: 'letters, digits and "_"' };
const versionForm: NameForm = { pattern: /^\w[-\w.]*$/, maxLength: 128, advice: "an image's tag" };
const imageForm: NameForm = {
  pattern: /^([a-z0-9][-a-z0-9.]*(:\d+)?\/)?[a-z0-9][-\w./]*$/,
  maxLength: 255,
  advice: 'an image without a tag, which goes in version',
};

function admitImage(spec: AddonSpec, field: Field, type: AddonType, before: AddonSpec | undefined): void {
  if (spec.runtime === 'process') {
    if (type.image === '') field.at('runtime').refuse('must be container for a generic add-on');
    for (const name of ['image', 'version'] as const) {
      if (spec[name] !== '') field.at(name).refuse('is for a container; a process is whatever the node has installed');
    }
    return;
  }
  // What it began with stays, so that a new default never meets old data.
  spec.image ||= before?.image || type.image;
  spec.version ||= before?.version || type.version;
  checkName(spec.image, field.at('image'), imageForm);
  checkName(spec.version, field.at('version'), versionForm);
}

function admitStorage(spec: AddonSpec, field: Field, type: AddonType, before: AddonSpec | undefined): void {
  if (!type.hasData) {
    if (spec.storage) field.refuse(`cannot be set: ${spec.type} keeps no data`);
    return;
  }
  spec.storage ??= create(AddonStorageSchema, before?.storage);
  const { storage } = spec;
  if (storage.plan === '') storage.size ||= '1Gi';
  else if (storage.size !== '') field.refuse('has a plan and a size, but may have only one');
  checkAppStorage(storage, field, before?.storage);
}

function admitAddon(spec: AddonSpec, field: Field, existing: Addon | undefined): void {
  checkChoice(spec.type, field.at('type'), [...addonTypes.keys()]);
  const type = addonTypes.get(spec.type);
  if (type === undefined) return;
  const before = existing?.spec;
  spec.runtime ||= before?.runtime ?? (spec.image || spec.version ? 'container' : '');
  spec.replicas ||= 1;
  spec.port ||= type.port;
  checkOptionalChoice(spec.runtime, field.at('runtime'), ['container', 'process']);
  if (spec.replicas !== 1) field.at('replicas').refuse('must be 1: more would be unrelated copies, not replicas');
  checkPort(spec.port, field.at('port'));
  checkOptionalName(spec.plan, field.at('plan'), nameForms.subdomain);
  admitImage(spec, field, type, before);
  admitStorage(spec, field.at('storage'), type, before);
  checkLabels(spec.nodeSelector, field.at('nodeSelector'));
  field.each('args', spec.args, checkNoNul);
  field.each('env', spec.env, ({ name, value, valueFrom }, item) => {
    checkName(name, item.at('name'), variableForm);
    checkNoNul(value, item.at('value'));
    if (valueFrom?.fieldRef || valueFrom?.resourceFieldRef) {
      item.at('valueFrom').refuse('must be a secretKeyRef or a configMapKeyRef');
    }
  });
  const checkUniqueLink = createUniqueCheck();
  field.each('links', spec.links, (link, item) => {
    link.variable ||= type.variable;
    checkName(link.app, item.at('app'), nameForms.app);
    checkName(link.variable, item.at('variable'), variableForm);
    checkUniqueLink(`${link.variable} of ${link.app}`, item);
  });
}

/** The index term of the add-ons that link to an app. */
export const linkTerm = (appKey: string): string => `link/${appKey}`;

const linkedAppKeys = ({ metadata, spec }: Addon): string[] =>
  spec?.links.map(({ app }) => keyOf({ namespace: metadata?.namespace ?? '', name: app })) ?? [];

/** An add-on stays while an app that is not being deleted with it still has its URL. */
async function deleteAddon(
  { object }: Stored<Addon>,
  { store, force, deletes }: DeletionRequest,
): Promise<Transaction> {
  for (const key of force ? [] : linkedAppKeys(object)) {
    if (deletes(kinds.App, key) || !(await store.getObject(kinds.App, key))) continue;
    throw new BerthError(
      'FailedPrecondition',
      `add-on ${metaOf(object).name} is linked to app ${splitKey(key).name}; unlink it first, or use --force`,
    );
  }
  return [removeObject(object)];
}

export const addonDefinition = defineKind(kinds.Addon, {
  nameForm: nameForms.app,
  admitSpec: admitAddon,
  immutable: ['spec.type', 'spec.runtime'],
  admitInCluster: checkChosenPlans,
  delete: deleteAddon,
  roles: { read: 'view', write: 'addon-management' },
  confine({ object: { spec }, root }, plan) {
    if (!spec?.image || spec.image === addonTypes.get(spec.type)?.image) return;
    checkImage(plan, `${spec.image}:${spec.version}`, root.at('spec.image'));
  },
  indexTerms: (addon) => [...planTermsOf(addon), ...linkedAppKeys(addon).map(linkTerm)],
  health: addonHealth,
  columns: {
    TYPE: ({ spec }) => spec?.type,
    STATUS: (addon) => addonHealth(addon).word,
    LINKS: ({ spec }) => formatList(spec?.links.map(({ app, variable }) => `${app}:${variable}`)),
  },
  wideColumns: {
    RUNTIME: ({ status }) => status?.runtime,
    PLAN: ({ status }) => status?.plan,
  },
});
