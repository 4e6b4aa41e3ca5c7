import assert from 'node:assert';
import { create, type Message } from '@bufbuild/protobuf';
import { type ReflectMessage, reflect } from '@bufbuild/protobuf/reflect';
import { ObjectMetaSchema } from '../../../gen/berth/v1/meta_pb.ts';
import { Field, type FieldProblem } from '../../model/resources/field.ts';
import { type AnyObject, DEFAULT_NAMESPACE, kindOf } from '../../model/resources/kinds.ts';
import { differsIn } from '../admission/differences.ts';
import { checkLabelsAndAnnotations, checkName, nameForms } from '../admission/names.ts';
import { IMMUTABLE, isPresent } from '../admission/values.ts';
import { definitionOf } from './definitions.ts';

export interface Admission {
  readonly object: AnyObject;
  readonly problems: FieldProblem[];
}

/** A message that is missing on either side is left to `admit`, which says whether it is required. */
function hasChanged(now: ReflectMessage, before: ReflectMessage, [name, ...rest]: readonly string[]): boolean {
  const field = now.desc.field[name ?? ''] ?? assert.fail(`${now.desc.name} has no field ${name}`);
  if (field.fieldKind === 'message' && !(now.isSet(field) && before.isSet(field))) return false;
  if (field.fieldKind === 'message' && rest.length > 0) return hasChanged(now.get(field), before.get(field), rest);
  return differsIn(field, now.message, before.message);
}

/**
 * Gives `incoming` Kubernetes' defaults, in place, and lists what is wrong with it, given the stored object it
 * would replace. Admitting the result again changes nothing.
 */
export function admit(incoming: AnyObject, existing: AnyObject | undefined, root = new Field()): Admission {
  const kind = kindOf(incoming);
  const definition = definitionOf(kind);
  const field = root.at('metadata');
  incoming.metadata ??= create(ObjectMetaSchema);
  const { metadata } = incoming;
  metadata.namespace = kind.namespaced ? metadata.namespace || DEFAULT_NAMESPACE : '';
  checkName(metadata.name, field.at('name'), definition.nameForm ?? nameForms.subdomain);
  if (kind.namespaced) checkName(metadata.namespace, field.at('namespace'), nameForms.label);
  checkLabelsAndAnnotations(metadata, field);
  definition.admit?.(incoming, root, existing);
  const { spec }: AnyObject & { spec?: Message } = incoming;
  if (definition.admitSpec && isPresent(spec, root.at('spec'))) definition.admitSpec(spec, root.at('spec'), existing);
  if (existing) {
    const [now, before] = [reflect(kind.schema, incoming), reflect(kind.schema, existing)];
    for (const path of definition.immutable ?? []) {
      if (hasChanged(now, before, path.split('.'))) root.at(path).refuse(IMMUTABLE);
    }
  }
  return { object: incoming, problems: root.problems };
}
