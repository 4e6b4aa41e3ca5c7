import { create, type DescMessage, type Message } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { BindRequestSchema } from '../../gen/berth/internal/v1/binds_pb.ts';
import { AttemptOrderSchema, AttemptReportSchema } from '../../gen/berth/internal/v1/commands_pb.ts';
import { GatewaysSchema } from '../../gen/berth/internal/v1/enrolment_pb.ts';
import { type Batch, BatchSchema, LeaderSchema } from '../../gen/berth/internal/v1/feed_pb.ts';
import {
  NodeDescriptionSchema,
  OfferSchema,
  PodSnapshotSchema,
  StatusReportSchema,
} from '../../gen/berth/internal/v1/node_pb.ts';
import { DialRequestSchema, UsageQuerySchema } from '../../gen/berth/internal/v1/pod_access_pb.ts';
import { EndpointSchema, IngressRouteSchema, ServiceRouteSchema } from '../../gen/berth/internal/v1/routes_pb.ts';
import { BindingSchema, StoredPodSchema, StoredTemplateSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { StepSchema } from '../../gen/berth/v1/operation_pb.ts';
import { PodStatusSchema } from '../../gen/berth/v1/pod_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { parseRecordKey } from '../../libs/model/pods/pod-record.ts';
import { allKinds } from '../../libs/model/resources/kinds.ts';
import { MESSAGE_MAX_BYTES } from '../../libs/transport/bus/bus.ts';
import { subjects } from '../../libs/transport/bus/subjects.ts';
import { damagedBytes, runs } from './damage.ts';
import { decoded, type OddOptions, oddMessages } from './odd-messages.ts';
import { matches, type TappedBus } from './tapped-bus.ts';

export const REAL_NODE = 'node-1';

const CARRIED: Record<string, DescMessage> = {
  'berth.offers.*.*': OfferSchema,
  'berth.node.*.status': StatusReportSchema,
  'berth.node.*.results': AttemptReportSchema,
  'berth.node.*.pods': PodSnapshotSchema,
  'berth.node.*.commands': AttemptOrderSchema,
  'berth.node.*.access': DialRequestSchema,
  'berth.node.*.usage': UsageQuerySchema,
  'berth.changes.*': BatchSchema,
  'berth.pods.*': BatchSchema,
  'berth.routes': BatchSchema,
  'berth.binds.*': BindRequestSchema,
  'berth.gateways': GatewaysSchema,
  'berth.leaders.*': LeaderSchema,
  // It carries a key as plain text, so any message serves as noise.
  'berth.backups': LeaderSchema,
};
const POD_RECORDS = {
  pod: StoredPodSchema,
  binding: BindingSchema,
  status: PodStatusSchema,
  template: StoredTemplateSchema,
};
const ROUTES = new Map<string, DescMessage>(
  Object.entries({ service: ServiceRouteSchema, endpoint: EndpointSchema, ingress: IngressRouteSchema }),
);

function insideOn(subject: string): OddOptions['inside'] {
  const kind = allKinds.find(({ collection }) => subject === subjects.changes(collection));
  return ({ parent, name }, { key }) => {
    if (parent === OfferSchema && name === 'description') return NodeDescriptionSchema;
    if (parent.name === 'GoAhead' && name === 'step') return StepSchema;
    if (parent.name !== 'Entry' || name !== 'value') return undefined;
    if (subject === subjects.routes) return ROUTES.get(String(key).split('/')[0] ?? '');
    return subject.includes('.pods') ? POD_RECORDS[parseRecordKey(String(key))[0]] : kind?.schema;
  };
}

let stamp = 2n ** 48n;

/** Makes a message the latest of its sort, or its handler would drop it unread. */
function asLatest(message: Message, term: bigint): Message {
  const revision = ++stamp;
  if ('boot' in message) return Object.assign(message, { boot: revision });
  if (!('entries' in message)) return message;
  for (const entry of (message as Batch).entries) entry.revision = revision;
  return Object.assign(message, { term, previous: 0n, revision });
}

/** The real agent does as it is told, so it is given no address to dial, and no snapshot new enough to run. */
function harmless(subject: string, schema: DescMessage, bytes: Uint8Array): Uint8Array {
  const isOrder = schema === DialRequestSchema || subject === subjects.node(REAL_NODE, 'pods');
  const message = isOrder && decoded(schema, bytes);
  return message ? toBinary(schema, Object.assign(message, { apiAddress: '', term: 0n, revision: 0n })) : bytes;
}

export interface Forgeries {
  /** Well-formed and in order, with odd values. */
  readonly believable: Uint8Array[];
  /** With odd terms and counters too, or damaged, or noise. */
  readonly wild: Uint8Array[];
}

/** Made from what the cluster itself has sent on such subjects. */
export function forge(
  bus: TappedBus,
  subject: string,
  { count, words }: { count: number; words: string[] },
): Forgeries {
  const [pattern, schema] = Object.entries(CARRIED).find(([each]) => matches(each, subject)) ?? [];
  if (!pattern || !schema) throw new Error(`something listens on ${subject}; add what it carries to CARRIED`);
  const heard = bus.heard.get(subject) ?? [];
  const real = heard.flatMap((bytes) => decoded(schema, bytes) ?? []);
  const samples = real.length > 0 ? real : [create(schema)];
  const { term = 0n } = samples[0] as Partial<Batch>;
  const odd = oddMessages(schema, samples, { words, inside: insideOn(subject) });
  const encoded = (message: Message): Uint8Array => toBinary(schema, message);
  const draw = (messages: fc.Arbitrary<Uint8Array>): Uint8Array[] =>
    fc
      .sample(messages, runs(count))
      .map((bytes) => harmless(subject, schema, bytes))
      .filter(({ length }) => length <= MESSAGE_MAX_BYTES);
  return {
    believable: draw(odd.map((message) => encoded(asLatest(message, term)))),
    wild: draw(fc.oneof(odd.map(encoded), damagedBytes(samples.map(encoded)))),
  };
}
