import type { JsonObject } from '@bufbuild/protobuf';
import type { Event } from '../../gen/berth/v1/cluster_pb.ts';
import type { ConfigMap, Secret } from '../../gen/berth/v1/config_pb.ts';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import type { VolumeCopies } from '../../gen/berth/v1/volume_service_pb.ts';
import { healthOf } from '../../libs/decisions/kinds/definitions.ts';
import { toManifest } from '../../libs/decisions/manifest/to-manifest.ts';
import { formatAge, NONE, referenceTo } from '../../libs/model/resources/cells.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { layoutFor } from './columns.ts';
import { copiesLines } from './copies.ts';
import { indented, outline, tableLines } from './outline.ts';

const ROWS_MAX = 50;
/** kubectl copies a whole manifest into this, a Secret's values included. */
const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

interface Related {
  /** The pods that the object owns, runs or selects. Undefined for a kind that has none. */
  readonly pods: readonly Pod[] | undefined;
  /** Oldest first. */
  readonly events: readonly Event[];
  /** Of a claim or a volume. */
  readonly copies?: VolumeCopies;
}

function capitalized(word: string): string {
  return word.charAt(0).toUpperCase() + word.slice(1);
}

function orNone(map: Readonly<Record<string, string>>): JsonObject | string {
  const entries = Object.entries(map).filter(([key]) => key !== LAST_APPLIED);
  return entries.length === 0 ? NONE : Object.fromEntries(entries.sort());
}

function sizesOf(data: Readonly<Record<string, Uint8Array>>): JsonObject | string {
  return orNone(Object.fromEntries(Object.entries(data).map(([key, bytes]) => [key, `${bytes.length} bytes`])));
}

/** The object's row in `get -o wide`, which is what people look for first. */
function summaryOf(object: AnyObject): JsonObject {
  const { header, rowOf } = layoutFor(kindOf(object), { wide: true });
  const row = rowOf(object);
  const titled = (heading: string): string => (heading.length <= 3 ? heading : capitalized(heading.toLowerCase()));
  const cells = header.map((heading, index) => [titled(heading), row[index] ?? '']);
  return Object.fromEntries(cells.filter((_, index) => !['NAME', 'AGE', 'DATA'].includes(header[index] ?? '')));
}

function headOf(object: AnyObject): JsonObject {
  const metadata = metaOf(object);
  const { name, namespace, creationTimestamp, deletionTimestamp } = metadata;
  const owner = controllerOf(metadata);
  const health = healthOf(object);
  return {
    Name: name,
    ...(namespace && { Namespace: namespace }),
    Kind: kindOf(object).name,
    Created: `${creationTimestamp} (${formatAge(creationTimestamp)} ago)`,
    ...(deletionTimestamp && { Deleted: deletionTimestamp }),
    ...(owner && { 'Controlled by': referenceTo(owner.kind, owner.name) }),
    ...summaryOf(object),
    ...(health && { Health: health.state }),
    ...(health?.why && { Why: health.why }),
    Labels: orNone(metadata.labels),
    Annotations: orNone(metadata.annotations),
  };
}

function bodyOf(object: AnyObject): JsonObject {
  const { apiVersion: _version, kind: _kind, metadata: _metadata, ...fields } = toManifest(object);
  if (kindOf(object) === kinds.Secret) {
    const { data, immutable } = object as Secret;
    return { Data: sizesOf(data), ...(immutable && { Immutable: true }) };
  }
  if (fields.binaryData) fields.binaryData = sizesOf((object as ConfigMap).binaryData);
  return Object.fromEntries(Object.entries(fields).map(([key, value]) => [capitalized(key), value]));
}

function section(title: string, kind: Kind, objects: readonly AnyObject[], allNamespaces = false): string[] {
  if (objects.length === 0) return [`${title}:  ${NONE}`];
  const { header, rowOf } = layoutFor(kind, { wide: true, allNamespaces });
  const omitted = objects.length > ROWS_MAX ? ` (the last ${ROWS_MAX} of ${objects.length})` : '';
  return [`${title}${omitted}:`, ...indented(tableLines(header, objects.slice(-ROWS_MAX).map(rowOf)))];
}

/** Everything about an object but a Secret's values. */
export function formatDescription(object: AnyObject, { pods, events, copies }: Related): string {
  const lines = [
    ...outline(headOf(object)),
    ...Object.entries(bodyOf(object)).flatMap(([key, value]) => outline({ [key]: value })),
    ...(copies ? copiesLines(copies) : []),
    ...(pods ? section('Pods', kinds.Pod, pods, !kindOf(object).namespaced) : []),
    ...section('Events', kinds.Event, events),
  ];
  return `${lines.join('\n')}\n`;
}
