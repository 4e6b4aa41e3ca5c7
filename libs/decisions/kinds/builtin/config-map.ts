import type { ConfigMap } from '../../../../gen/berth/v1/config_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { checkDataKeys, checkDataSize, checkDataUnchanged } from '../../admission/config-data.ts';
import { IMMUTABLE } from '../../admission/values.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';

function admitConfigMap(map: ConfigMap, root: Field, existing: ConfigMap | undefined): void {
  checkDataKeys(map.data, root.at('data'));
  checkDataKeys(map.binaryData, root.at('binaryData'));
  for (const key of Object.keys(map.binaryData)) {
    if (Object.hasOwn(map.data, key)) root.at('binaryData').item(key).refuse('is also a key of data');
  }
  checkDataSize(root.at('data'), map.data, map.binaryData);
  if (!existing?.immutable) return;
  if (!map.immutable) root.at('immutable').refuse(IMMUTABLE);
  checkDataUnchanged(map.data, existing.data, root.at('data'));
  checkDataUnchanged(map.binaryData, existing.binaryData, root.at('binaryData'));
}

export const configMapDefinition = defineKind(kinds.ConfigMap, {
  admit: admitConfigMap,
  roles: TENANTS_WRITE,
  editableWhenOwned: true,
  columns: { DATA: ({ data, binaryData }) => Object.keys({ ...data, ...binaryData }).length },
});
