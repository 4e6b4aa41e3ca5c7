import type { ConfigMap, Secret } from '../../../gen/berth/v1/config_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { limits } from '../../model/resources/limits.ts';
import { own } from '../../model/resources/metadata.ts';
import { checkName, nameForms } from './names.ts';
import { IMMUTABLE } from './values.ts';

type Data = Readonly<Record<string, string | Uint8Array>>;

const KEYS_BY_SECRET_TYPE = new Map([
  ['kubernetes.io/tls', ['tls.crt', 'tls.key']],
  ['kubernetes.io/dockerconfigjson', ['.dockerconfigjson']],
  ['kubernetes.io/dockercfg', ['.dockercfg']],
  ['kubernetes.io/ssh-auth', ['ssh-privatekey']],
  ['berth/kubeconfig', ['kubeconfig']],
]);

function checkKeys(data: Data, field: Field): void {
  for (const key of Object.keys(data)) checkName(key, field.item(key), nameForms.dataKey);
}

function checkSize(field: Field, ...parts: Data[]): void {
  const bytes = parts.flatMap((part) => Object.values(part)).reduce((sum, value) => sum + Buffer.byteLength(value), 0);
  if (bytes > limits.configBytes) field.refuse(`holds ${bytes} bytes; the limit is ${limits.configBytes}`);
}

function checkFrozen(now: Data, before: Data, field: Field): void {
  const same = Object.keys({ ...now, ...before }).every((key) => {
    const [left, right] = [own(now, key), own(before, key)];
    return left !== undefined && right !== undefined && Buffer.from(left).equals(Buffer.from(right));
  });
  if (!same) field.refuse(`is immutable, so it ${IMMUTABLE}`);
}

export function admitConfigMap(map: ConfigMap, root: Field, existing: ConfigMap | undefined): void {
  checkKeys(map.data, root.at('data'));
  checkKeys(map.binaryData, root.at('binaryData'));
  for (const key of Object.keys(map.binaryData)) {
    if (Object.hasOwn(map.data, key)) root.at('binaryData').item(key).refuse('is also a key of data');
  }
  checkSize(root.at('data'), map.data, map.binaryData);
  if (!existing?.immutable) return;
  if (!map.immutable) root.at('immutable').refuse(IMMUTABLE);
  checkFrozen(map.data, existing.data, root.at('data'));
  checkFrozen(map.binaryData, existing.binaryData, root.at('binaryData'));
}

export function admitSecret(secret: Secret, root: Field, existing: Secret | undefined): void {
  checkKeys(secret.data, root.at('data'));
  checkKeys(secret.stringData, root.at('stringData'));
  for (const [key, text] of Object.entries(secret.stringData)) secret.data[key] = new TextEncoder().encode(text);
  secret.stringData = {};
  secret.type ||= 'Opaque';
  checkSize(root.at('data'), secret.data);
  for (const key of KEYS_BY_SECRET_TYPE.get(secret.type) ?? []) {
    if (!Object.hasOwn(secret.data, key)) root.at('data').item(key).refuse(`is required in a ${secret.type} Secret`);
  }
  if (existing && (existing.type || 'Opaque') !== secret.type) root.at('type').refuse(IMMUTABLE);
  if (!existing?.immutable) return;
  if (!secret.immutable) root.at('immutable').refuse(IMMUTABLE);
  checkFrozen(secret.data, existing.data, root.at('data'));
}
