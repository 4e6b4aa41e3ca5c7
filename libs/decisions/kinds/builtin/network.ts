import type { Network, NetworkSpec } from '../../../../gen/berth/v1/pod_network_pb.ts';
import { PodStatusSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { fromBinary } from '../../../basics/codec/codec.ts';
import { BerthError } from '../../../basics/errors/berth-error.ts';
import { contains, parseCidr } from '../../../basics/net/ipv4.ts';
import { networkHealth } from '../../../model/health/network-health.ts';
import { NETWORK_NAME } from '../../../model/network/addresses.ts';
import { holdsPodAddress, serviceNeedsNetwork } from '../../../model/network/needs.ts';
import { ipv4AddressOf, isMachine } from '../../../model/network/node-network.ts';
import { faultsIn, mergeRanges, RANGE_FIELDS, type Ranges } from '../../../model/network/ranges.ts';
import { PODS, parseRecordKey } from '../../../model/pods/pod-record.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { listAll } from '../../../model/resources/list-all.ts';
import { keyOf, metaOf } from '../../../model/resources/metadata.ts';
import { removeObject } from '../../../model/resources/object-operations.ts';
import type { Transaction } from '../../../transport/store/operations.ts';
import { pagesOf } from '../../../transport/store/pages.ts';
import type { Store } from '../../../transport/store/store.ts';
import { checkChoice } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';
import type { Stored } from '../kind-storage.ts';
import type { DeletionRequest, Draft, WriteRequest } from '../requests.ts';

const MODES = ['Enabled', 'Checking', 'Disabled'];
/** A longer prefix leaves fewer addresses than the 110 pods that a node takes by default. */
const ROOMY_PREFIX_LENGTH_MAX = 25;

function checkRanges(spec: NetworkSpec, field: Field): void {
  for (const [name, fault] of faultsIn(spec)) field.at(name).refuse(fault);
}

/** A range that is left out keeps its stored value, since the cluster may have chosen that one. */
function admitSpec(spec: NetworkSpec, field: Field, existing: Network | undefined): void {
  spec.mode ||= existing?.spec?.mode ?? 'Enabled';
  checkChoice(spec.mode, field.at('mode'), MODES);
  if (existing?.spec) Object.assign(spec, mergeRanges(spec, existing.spec));
  checkRanges(spec, field);
  if (spec.subnetPrefixLength > ROOMY_PREFIX_LENGTH_MAX && !field.isRefused) {
    const addresses = 2 ** (32 - spec.subnetPrefixLength) - 3;
    field.at('subnetPrefixLength').warn(`leaves a node addresses for ${addresses} pods; set --node-pods to match`);
  }
}

/** Names one pod that is on the network, if any is. */
async function findPodOnNetwork(store: Store): Promise<string | undefined> {
  for await (const entries of pagesOf(store, { collection: PODS, limit: 5_000 })) {
    for (const { key, value } of entries) {
      const [part, pod] = parseRecordKey(key);
      if (part === 'status' && holdsPodAddress(fromBinary(PodStatusSchema, value))) return pod;
    }
  }
  return undefined;
}

/** The machines' IPv4 addresses, each with its node's name. */
async function readNodeAddresses(store: Store): Promise<{ name: string; address: string }[]> {
  const machines = (await listAll(store, kinds.Node)).filter(isMachine);
  return machines
    .map((node) => ({ name: metaOf(node).name, address: ipv4AddressOf(node.status) }))
    .filter(({ address }) => address !== '');
}

async function admitRanges({ object: { spec }, existing, root }: Draft<Network>, request: WriteRequest): Promise<void> {
  if (spec === undefined || root.isRefused) return;
  const field = root.at('spec');
  const isChanged = (name: keyof Ranges): boolean => spec[name] !== existing?.spec?.[name];
  if (!RANGE_FIELDS.some(isChanged)) return;
  const nodes = await readNodeAddresses(request.store);
  if (existing === undefined) {
    const avoided = nodes.map(({ address }) => parseCidr(`${address}/32`));
    Object.assign(spec, await request.completeRanges(spec, avoided));
    checkRanges(spec, field);
  }
  // Machines route these ranges into the pod network, so they would lose such a node altogether.
  for (const name of (['podRange', 'serviceRange'] as const).filter(isChanged)) {
    const range = parseCidr(spec[name]);
    const node = nodes.find(({ address }) => contains(range, address));
    if (node) field.at(name).refuse(`${spec[name]} holds ${node.address}, the address of node ${node.name}`);
  }
  const pod = existing && (await findPodOnNetwork(request.store));
  if (!pod) return;
  const advice = 'run "berth network disable", and replace the pods that are on it';
  for (const name of RANGE_FIELDS.filter(isChanged)) {
    field.at(name).refuse(`cannot change while pod ${pod} is on the network; ${advice}`);
  }
}

async function whyUndeletable({ spec }: Network, { store, deletes }: DeletionRequest): Promise<string | undefined> {
  // While it is enabled, a pod could join between this check and the deletion.
  if (spec?.mode === 'Enabled') return 'it is enabled; run "berth network disable" first';
  const pod = await findPodOnNetwork(store);
  if (pod) return `pod ${pod} is on it; replace the pods that are`;
  const services = (await listAll(store, kinds.Service)).filter(serviceNeedsNetwork).map((each) => keyOf(metaOf(each)));
  const service = services.find((key) => !deletes(kinds.Service, key));
  return service && `Service ${service} has a port or an address that only the pod network serves`;
}

async function deleteNetwork({ object }: Stored<Network>, request: DeletionRequest): Promise<Transaction> {
  const why = await whyUndeletable(object, request);
  if (why) throw new BerthError('FailedPrecondition', `the Network cannot be deleted: ${why}`);
  return [removeObject(object)];
}

export const networkDefinition = defineKind(kinds.Network, {
  admit(network, root) {
    if (metaOf(network).name === NETWORK_NAME) return;
    root.at('metadata.name').refuse(`must be "${NETWORK_NAME}": a cluster has one pod network`);
  },
  admitSpec,
  async admitInCluster(drafts, request) {
    for (const draft of drafts) await admitRanges(draft, request);
  },
  delete: deleteNetwork,
  health: networkHealth,
  columns: {
    MODE: ({ spec }) => spec?.mode,
    'POD-RANGE': ({ spec }) => spec?.podRange,
    'SERVICE-RANGE': ({ spec }) => spec?.serviceRange,
    SUBNETS: ({ spec }) => spec && `/${spec.subnetPrefixLength}`,
  },
});
