import { create } from '@bufbuild/protobuf';
import { type Addon, type AddonSpec, AddonStorageSchema } from '../../../gen/berth/v1/addon_pb.ts';
import { type AddonType, addonTypes } from '../../model/apps/addon-types.ts';
import type { Field } from '../../model/resources/field.ts';
import { parseAmount } from '../../model/resources/quantity.ts';
import { appNameForm } from './apps.ts';
import { checkLabels, checkName, checkOptionalName, type NameForm, nameForms } from './names.ts';
import {
  checkChoice,
  checkNoNul,
  checkOptionalChoice,
  checkPort,
  checkQuantity,
  createUniqueCheck,
  IMMUTABLE,
  isPresent,
} from './values.ts';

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
  checkOptionalName(storage.plan, field.at('plan'), nameForms.subdomain);
  checkOptionalName(storage.storageClassName, field.at('storageClassName'), nameForms.subdomain);
  const bytes = storage.size === '' ? undefined : checkQuantity('storage', storage.size, field.at('size'));
  if (bytes === 0) field.at('size').refuse('must be more than 0');
  if (before?.storage === undefined) return;
  for (const name of ['plan', 'storageClassName'] as const) {
    if (storage[name] !== before.storage[name]) field.at(name).refuse('cannot be changed');
  }
  if (bytes && before.storage.size !== '' && bytes < parseAmount('storage', before.storage.size)) {
    field.at('size').refuse(`cannot shrink from ${before.storage.size}`);
  }
}

export function admitAddon({ spec }: Addon, root: Field, existing: Addon | undefined): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  checkChoice(spec.type, field.at('type'), [...addonTypes.keys()]);
  const type = addonTypes.get(spec.type);
  if (type === undefined) return;
  const before = existing?.spec;
  spec.runtime ||= before?.runtime ?? (spec.image || spec.version ? 'container' : '');
  spec.replicas ||= 1;
  spec.port ||= type.port;
  checkOptionalChoice(spec.runtime, field.at('runtime'), ['container', 'process']);
  for (const name of ['type', 'runtime'] as const) {
    if (before && before[name] !== spec[name]) field.at(name).refuse(IMMUTABLE);
  }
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
    checkName(link.app, item.at('app'), appNameForm);
    checkName(link.variable, item.at('variable'), variableForm);
    checkUniqueLink(`${link.variable} of ${link.app}`, item);
  });
}
