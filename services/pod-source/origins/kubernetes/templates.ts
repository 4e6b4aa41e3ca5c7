import { createHash } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { StoredTemplateSchema } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import { type PodSpec, PodSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { type KubePod, toMessage } from '../../../../libs/client/kubernetes/objects.ts';
import { templateKey } from '../../../../libs/model/pods/pod-record.ts';
import type { FeedChange } from './feeds.ts';
import { addAmounts, CONSTRAINTS_ANNOTATION, parseConstraints } from './read-pod.ts';
import type { VolumeRequirements } from './volume-resolver.ts';

export interface SharedTemplate {
  readonly name: string;
  readonly key: string;
  readonly spec: PodSpec;
  /** What is wrong with its constraints. */
  readonly problem: string | undefined;
  users: number;
}

/** Each Kubernetes pod carries a whole spec. Pods with equal specs share a template, which keeps placement fast. */
interface Templates {
  /** Both methods add the template's creation or deletion to `changes`. */
  acquire(pod: KubePod, needs: VolumeRequirements, changes: FeedChange[]): SharedTemplate;
  release(template: SharedTemplate, changes: FeedChange[]): void;
}

export function createTemplates(): Templates {
  const templates = new Map<string, SharedTemplate>();
  return {
    acquire({ metadata, spec }, { topologies, local, slots }, changes) {
      const { namespace = '', labels, annotations } = metadata;
      const overhead = addAmounts(spec.overhead ?? {}, slots);
      const json = { ...spec, nodeName: undefined, volumes: undefined, overhead };
      const volumeAffinity = topologies.flatMap((terms) => (terms ? [{ nodeSelectorTerms: [...terms] }] : []));
      const identity = JSON.stringify([labels, annotations, json, local, volumeAffinity]);
      const name = createHash('sha256').update(identity).digest('base64url').slice(0, 22);
      const key = templateKey(namespace, name);
      let template = templates.get(key);
      if (template === undefined) {
        const { constraints, problem } = parseConstraints(annotations?.[CONSTRAINTS_ANNOTATION]);
        const whole = create(PodSpecSchema, { ...toMessage(PodSpecSchema, json), constraints, volumes: local });
        template = { name, key, spec: whole, problem, users: 0 };
        templates.set(key, template);
        const stored = { template: { metadata: { labels, annotations }, spec: whole }, volumeAffinity };
        changes.push([key, toBinary(StoredTemplateSchema, stored)]);
      }
      template.users++;
      return template;
    },
    release(template, changes) {
      if (--template.users > 0) return;
      templates.delete(template.key);
      changes.push([template.key, undefined]);
    },
  };
}
