import type { PodService } from '../../../../gen/berth/v1/pod_service_pb.ts';
import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { readNodeUsage, readPodUsage } from '../../../../libs/model/nodes/usage.ts';
import { isFinal, wholePod } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { matchesSelector, parseSelector } from '../../../../libs/model/resources/selectors.ts';
import type { Handlers } from '../../../../libs/transport/rpc/server.ts';
import type { Caller } from '../../auth/credentials.ts';
import { visibilityFor } from '../../auth/tenant-access.ts';
import type { Api } from '../../context.ts';
import { describeLocated, locate } from '../../resources/lookup.ts';

const PODS_PER_RESPONSE = 1_000;

export function usageHandlers(api: Api): Pick<Handlers<typeof PodService, Caller>, 'listPodUsage' | 'listNodeUsage'> {
  const { bus, caches } = api;
  return {
    async *listPodUsage({ namespace, name, labelSelector }, { caller, signal }) {
      const selector = parseSelector(labelSelector);
      const visible = await visibilityFor(api, caller, kinds.Pod);
      const matching = (await caches.podsUnder(namespace && `${namespace}/${name}`)).filter(
        (pod) =>
          (name === '' || pod.metadata.name === name) &&
          matchesSelector(selector, pod.labels) &&
          visible(pod.key, () => wholePod(pod)),
      );
      if (name !== '' && matching.length === 0) {
        throw new BerthError('NotFound', `${describeLocated(locate(kinds.Pod, { namespace, name }))} not found`);
      }
      const running = matching.filter(({ node, status }) => node !== '' && !isFinal(status));
      const readings = await readPodUsage(bus, running, { signal });
      for (const chunk of chunksOf(running, PODS_PER_RESPONSE)) {
        const pods = chunk.map(({ metadata, node }) => {
          const usage = readings.get(metadata.uid);
          const containers = [...(usage?.containers ?? [])].map(([name, usage]) => ({ name, usage }));
          return { namespace: metadata.namespace, name: metadata.name, node, usage, containers };
        });
        yield { pods };
      }
    },

    async listNodeUsage({ name, labelSelector }, { signal }) {
      const selector = parseSelector(labelSelector);
      const { objects } = await caches.open(kinds.Node, '', signal);
      if (name !== '' && !objects.has(name)) {
        throw new BerthError('NotFound', `${describeLocated({ kind: kinds.Node, key: name })} not found`);
      }
      const candidates = name === '' ? objects.keysArray() : [name];
      const names = candidates.filter((each) => matchesSelector(selector, objects.get(each)?.labels ?? {}));
      const readings = await readNodeUsage(bus, names, { signal });
      return { nodes: names.map((each) => ({ name: each, usage: readings.get(each) })) };
    },
  };
}
