import { create } from '@bufbuild/protobuf';
import { PodStatusSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { admit } from '../../../../libs/decisions/kinds/admit.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { splitKey } from '../../../../libs/model/resources/metadata.ts';
import { createPolicyBuilder } from './policy-builder.ts';

/** The real builder over objects that a test sets by hand. Node n0 has the subnet 10.64.0.0/24, and n1 the next. */
export function playPolicies(write: (key: string, value: Uint8Array | undefined) => void) {
  const nodes = new Map([0, 1].map((index) => [`n${index}`, { spec: { podCidr: `10.64.${index}.0/24` } }]));
  const objects = { policies: new Map(), namespaces: new Map(), pods: new Map(), nodes };
  let builder = createPolicyBuilder({ ...objects, write });
  let bindingRevision = 0n;
  const store = (map, key, value) => (value ? map.set(key, value) : map.delete(key));

  // Each method deletes the object if it is given only the key.
  return {
    policy(key: string, spec?: object) {
      const admitted = spec && admit(create(kinds.NetworkPolicy.schema, { metadata: splitKey(key), spec }), undefined);
      const refusal = admitted?.problems.find(({ warning }) => !warning);
      if (refusal) throw new Error(`${refusal.field}: ${refusal.message}`);
      store(objects.policies, key, admitted?.object);
      builder.policyChanged(key);
    },
    namespace(name: string, init?: { labels?: object; owner?: string }) {
      const namespace = { metadata: { name, labels: init?.labels ?? {} }, spec: { owner: init?.owner } };
      store(objects.namespaces, name, init && namespace);
      builder.namespaceChanged(name);
    },
    pod(key: string, init?: Record<string, unknown>) {
      const { node = 'n0', labels = {}, address, ports = [], ...rest } = init ?? {};
      const status = create(PodStatusSchema, {
        phase: 'Running',
        podIp: address,
        onPodNetwork: address !== undefined,
        containerStatuses: [{ ports }],
        ...rest,
      });
      const bound = objects.pods.get(key)?.bindingRevision ?? ++bindingRevision;
      store(objects.pods, key, init && { metadata: splitKey(key), node, labels, status, bindingRevision: bound });
      builder.podChanged(key);
    },
    /** As a new leader does, it writes everything again. */
    failOver() {
      builder = createPolicyBuilder({ ...objects, write });
    },
  };
}
