import type { Secret } from '../../../../gen/berth/v1/config_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { KUBECONFIG_KEY, KUBECONFIG_SECRET_TYPE } from '../../../model/resources/kubeconfig-secret.ts';
import { checkDataKeys, checkDataSize, checkDataUnchanged } from '../../admission/config-data.ts';
import { IMMUTABLE } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';

const KEYS_BY_SECRET_TYPE = new Map([
  ['kubernetes.io/tls', ['tls.crt', 'tls.key']],
  ['kubernetes.io/dockerconfigjson', ['.dockerconfigjson']],
  ['kubernetes.io/dockercfg', ['.dockercfg']],
  ['kubernetes.io/ssh-auth', ['ssh-privatekey']],
  [KUBECONFIG_SECRET_TYPE, [KUBECONFIG_KEY]],
]);

function admitSecret(secret: Secret, root: Field, existing: Secret | undefined): void {
  checkDataKeys(secret.data, root.at('data'));
  checkDataKeys(secret.stringData, root.at('stringData'));
  for (const [key, text] of Object.entries(secret.stringData)) secret.data[key] = new TextEncoder().encode(text);
  secret.stringData = {};
  secret.type ||= 'Opaque';
  checkDataSize(root.at('data'), secret.data);
  for (const key of KEYS_BY_SECRET_TYPE.get(secret.type) ?? []) {
    if (!Object.hasOwn(secret.data, key))
      root.at('data').item(key).refuseMissing(`is required in a ${secret.type} Secret`);
  }
  if (existing && (existing.type || 'Opaque') !== secret.type) root.at('type').refuse(IMMUTABLE);
  if (!existing?.immutable) return;
  if (!secret.immutable) root.at('immutable').refuse(IMMUTABLE);
  checkDataUnchanged(secret.data, existing.data, root.at('data'));
}

export const secretDefinition = defineKind(kinds.Secret, {
  admit: admitSecret,
  roles: { read: 'base', write: 'base' },
  hiddenFromViewers: true,
  // A kubeconfig opens another cluster, so the API takes it in and gives it back to nobody.
  redact: (secret) => (secret.type === KUBECONFIG_SECRET_TYPE ? { ...secret, data: {} } : secret),
  editableWhenOwned: true,
  // An annotation can hold a copy of the whole Secret, as kubectl's last-applied one does.
  isSecretField: (path) => path !== 'type' && path !== 'immutable' && !path.startsWith('metadata.labels'),
  columns: { TYPE: ({ type }) => type, DATA: ({ data }) => Object.keys(data).length },
});
