import { create, type DescMessage, getOption, type Message } from '@bufbuild/protobuf';
import type { GenMessage } from '@bufbuild/protobuf/codegenv2';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { names, type Resource, ResourceSchema } from '../../../gen/berth/v1/resource_pb.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import type { StoredKind, StoredObject } from '../../transport/store/objects.ts';

export const DEFAULT_NAMESPACE = 'default';

/** A resource of any kind, outside its Resource wrapper. */
export type AnyObject = Message & { metadata?: ObjectMeta };

export interface Kind<Schema extends DescMessage = DescMessage> extends StoredKind<Schema> {
  readonly name: string;
  readonly apiVersion: string;
  readonly shortNames: readonly string[];
  readonly namespaced: boolean;
}

export type ObjectOf<Of extends Kind> = StoredObject<Of>;

type KindsByName = {
  [Item in NonNullable<Resource['kind']['value']> as Item['$typeName'] extends `berth.v1.${infer Name}`
    ? Name
    : never]: Kind<GenMessage<Item>>;
};

/** One for each field of Resource, in resource.proto. How each behaves is in libs/decisions/kinds. */
export const allKinds: readonly Kind[] = ResourceSchema.fields.map((field) => {
  const schema = field.message as DescMessage;
  const { apiVersion, plural, shortNames, clusterScoped } = getOption(field, names);
  return { name: schema.name, apiVersion, collection: plural, shortNames, namespaced: !clusterScoped, schema };
});

export const kinds = Object.fromEntries(allKinds.map((kind) => [kind.name, kind])) as KindsByName;

const byTypeName = new Map(allKinds.map((kind) => [kind.schema.typeName, kind]));
const byAlias = new Map(
  allKinds.flatMap((kind) =>
    [kind.name.toLowerCase(), kind.collection, ...kind.shortNames].map((alias) => [alias, kind]),
  ),
);
const caseByTypeName = new Map(ResourceSchema.fields.map((field) => [field.message?.typeName, field.localName]));

/** By name, plural or short name, in any case. */
export function findKind(alias: string): Kind | undefined {
  return byAlias.get(alias.toLowerCase());
}

export function requireKind(alias: string): Kind {
  const kind = findKind(alias);
  if (kind) return kind;
  const known = allKinds.map(({ collection }) => collection).join(', ');
  throw new BerthError('InvalidArgument', `unknown kind ${JSON.stringify(alias)}; the kinds are ${known}`);
}

export function kindOf(object: Message): Kind {
  return byTypeName.get(object.$typeName) ?? requireKind(object.$typeName);
}

export function wrap(object: AnyObject): Resource {
  const resource = create(ResourceSchema);
  resource.kind = { case: caseByTypeName.get(object.$typeName), value: object } as Resource['kind'];
  return resource;
}

export function unwrap(resource: Resource | undefined): AnyObject {
  const object = resource?.kind.value;
  if (object === undefined) throw new BerthError('InvalidArgument', 'a resource is empty, or of an unknown kind');
  return object;
}
