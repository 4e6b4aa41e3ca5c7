import { create } from '@bufbuild/protobuf';
import {
  type DownwardApiFile,
  EmptyDirSourceSchema,
  type KeyToPath,
  type ProjectedSource,
  type Volume,
  VolumeSchema,
} from '../../../gen/berth/v1/pod_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { admitClaimTemplate, checkInlineVolume } from './claims.ts';
import { checkCopiesAnnotation } from './copies.ts';
import { admitDownwardSource } from './environment.ts';
import { checkName, nameForms } from './names.ts';
import { checkOneOf, checkOptionalChoice, checkPath, checkQuantity, createUniqueCheck } from './values.ts';

const DEFAULT_MODE = 0o644;
const HOST_PATH_TYPES = [
  'DirectoryOrCreate',
  'Directory',
  'FileOrCreate',
  'File',
  'Socket',
  'CharDevice',
  'BlockDevice',
];
const SOURCES = VolumeSchema.fields.filter((source) => source.fieldKind === 'message');

function checkMode(mode: number | undefined, field: Field): void {
  if (mode === undefined || (mode >= 0 && mode <= 0o777)) return;
  field.refuse(`must be from 0 to 0777, but ${mode} is 0${mode.toString(8)}; write an octal mode with a leading 0`);
}

type UniqueCheck = ReturnType<typeof createUniqueCheck>;

/** Returns the check that no two of the volume's files have one path. */
function admitFolder(source: { defaultMode?: number }, field: Field): UniqueCheck {
  source.defaultMode ??= DEFAULT_MODE;
  checkMode(source.defaultMode, field.at('defaultMode'));
  return createUniqueCheck();
}

function checkFile({ path, mode }: { path: string; mode?: number }, item: Field, checkUniquePath: UniqueCheck): void {
  checkPath(path, item.at('path'), 'relative');
  if (/^\.\.[^/]|^[./]*\.\/*$/.test(path)) item.at('path').refuse('must name a file, and not start with ".."');
  checkUniquePath(path, item.at('path'));
  checkMode(mode, item.at('mode'));
}

function checkKeyedFiles({ items }: { items: KeyToPath[] }, field: Field, checkUniquePath: UniqueCheck): void {
  field.each('items', items, (file, item) => {
    checkFile(file, item, checkUniquePath);
    checkName(file.key, item.at('key'), nameForms.dataKey);
  });
}

function admitDownwardFiles({ items }: { items: DownwardApiFile[] }, field: Field, checkUniquePath: UniqueCheck): void {
  field.each('items', items, (file, item) => {
    checkFile(file, item, checkUniquePath);
    checkOneOf(file, item, ['fieldRef', 'resourceFieldRef']);
    admitDownwardSource(file, item, 'file');
  });
}

function admitProjected(projected: ProjectedSource, field: Field): void {
  const checkUniquePath = admitFolder(projected, field);
  field.each('sources', projected.sources, ({ configMap, secret, downwardApi }, source) => {
    if ([configMap, secret, downwardApi].filter(Boolean).length > 1)
      source.refuse('may have only one of configMap, secret and downwardAPI');
    for (const [name, keyed] of Object.entries({ configMap, secret })) {
      if (keyed === undefined) continue;
      checkName(keyed.name, source.at(name).at('name'), nameForms.subdomain);
      checkKeyedFiles(keyed, source.at(name), checkUniquePath);
    }
    if (downwardApi) admitDownwardFiles(downwardApi, source.at('downwardAPI'), checkUniquePath);
  });
}

export function admitVolume(volume: Volume, field: Field): void {
  checkName(volume.name, field.at('name'), nameForms.label);
  const given = SOURCES.filter(({ localName }) => volume[localName as keyof Volume] !== undefined);
  if (given.length === 0) volume.emptyDir = create(EmptyDirSourceSchema);
  if (given.length > 1)
    field.refuse(`has ${given.map(({ jsonName }) => jsonName).join(' and ')}, but may have only one`);

  const { emptyDir, hostPath, configMap, secret, downwardApi, projected } = volume;
  const { persistentVolumeClaim, ephemeral, csi } = volume;
  if (persistentVolumeClaim) {
    checkName(persistentVolumeClaim.claimName, field.at('persistentVolumeClaim.claimName'), nameForms.subdomain);
  }
  if (ephemeral) {
    const template = field.at('ephemeral.volumeClaimTemplate');
    admitClaimTemplate(ephemeral.volumeClaimTemplate, template);
    checkCopiesAnnotation(ephemeral.volumeClaimTemplate ?? {}, template, { isEphemeral: true });
  }
  if (csi) checkInlineVolume(csi, field.at('csi'));
  if (emptyDir) {
    checkOptionalChoice(emptyDir.medium, field.at('emptyDir').at('medium'), ['Memory']);
    if (emptyDir.sizeLimit !== '') checkQuantity('storage', emptyDir.sizeLimit, field.at('emptyDir').at('sizeLimit'));
  }
  if (hostPath) {
    checkPath(hostPath.path, field.at('hostPath').at('path'), 'absolute');
    checkOptionalChoice(hostPath.type, field.at('hostPath').at('type'), HOST_PATH_TYPES);
  }
  if (configMap) {
    checkName(configMap.name, field.at('configMap').at('name'), nameForms.subdomain);
    checkKeyedFiles(configMap, field.at('configMap'), admitFolder(configMap, field.at('configMap')));
  }
  if (secret) {
    checkName(secret.secretName, field.at('secret').at('secretName'), nameForms.subdomain);
    checkKeyedFiles(secret, field.at('secret'), admitFolder(secret, field.at('secret')));
  }
  if (downwardApi)
    admitDownwardFiles(downwardApi, field.at('downwardAPI'), admitFolder(downwardApi, field.at('downwardAPI')));
  if (projected) admitProjected(projected, field.at('projected'));
}
