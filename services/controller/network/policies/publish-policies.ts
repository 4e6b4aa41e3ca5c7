import { PolicyRevisionSchema } from '../../../../gen/berth/internal/v1/policies_pb.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { policyKeys } from '../../../../libs/model/network/pod-sets.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { FEED_BEAT_MS } from '../../../../libs/transport/feed/feed-source.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../../context.ts';
import type { Publisher } from '../../routes/publisher.ts';
import { createPolicyBuilder } from './policy-builder.ts';

/** Keeps the policies, and the pods that they name, in the routes feed. The first are written before it returns. */
export function publishPolicies(term: Term, context: ControllerContext, write: Publisher['write']): void {
  const { pods } = context;
  const policies = context.informer(kinds.NetworkPolicy);
  const namespaces = context.informer(kinds.Namespace);
  const nodes = context.informer(kinds.Node);
  const builder = createPolicyBuilder({
    policies: policies.items,
    namespaces: namespaces.items,
    nodes: nodes.items,
    pods: pods.pods,
    write,
  });

  /** Unlike the newest policy's revision, the position of the policies' feed does not fall when that policy is deleted. */
  function writeRevision(): void {
    write(policyKeys.revision, toBinary(PolicyRevisionSchema, { revision: policies.position().revision }));
  }
  writeRevision();
  // A policy that is made and deleted within one batch calls no listener, yet a pod may be waiting for its revision.
  term.addWorkerLoop('policy revision', FEED_BEAT_MS, writeRevision);

  policies.onChange((key) => {
    builder.policyChanged(key);
    writeRevision();
  }, term.signal);
  namespaces.onChange(builder.namespaceChanged, term.signal);
  pods.onChange(builder.podChanged, term.signal);
  nodes.onChange((name, next, previous) => {
    if (next?.spec?.podCidr === previous?.spec?.podCidr) return;
    for (const key of pods.onNode(name).keys()) builder.podChanged(key);
  }, term.signal);
}
