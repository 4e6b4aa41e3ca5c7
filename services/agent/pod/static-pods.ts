import { createHash } from 'node:crypto';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { isMessage } from '@bufbuild/protobuf';
import { type Pod, PodSchema, type PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { fileSourcesOf } from '../../../libs/model/pods/volume-files.ts';
import { DEFAULT_NAMESPACE } from '../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import { containersOf } from '../../../libs/model/tenants/pod-specs.ts';
import type { ListedPod } from './pod-set.ts';
import type { WantedPod } from './pod-state.ts';

/** All of a node's static pods must fit in one status report. */
const TOTAL_MAX_BYTES = 128 * 1024;

interface StaticReading {
  readonly pods: readonly ListedPod[];
  /** One for each file that could not be used. */
  readonly problems: readonly string[];
  readonly warnings: readonly string[];
}

/** A node writes its static pods itself, so the cluster gives them none of its config. */
function refersToConfig(spec: PodSpec): boolean {
  const inVariables = containersOf(spec).some(
    ({ env, envFrom }) =>
      envFrom.length > 0 || env.some(({ valueFrom }) => valueFrom?.secretKeyRef ?? valueFrom?.configMapKeyRef),
  );
  const inVolumes = fileSourcesOf(spec.volumes).some(({ secret, configMap }) => secret ?? configMap);
  return inVariables || inVolumes || spec.imagePullSecrets.length > 0;
}

/** The uid follows the content, so an edit makes a new pod and a restart of the agent does not. */
function asStatic(pod: Pod, spec: PodSpec, node: string): ListedPod {
  const digest = createHash('sha256').update(`${node}\n`).update(toBinary(PodSchema, pod)).digest('hex');
  const uid = digest.replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, '$1-$2-$3-$4-$5');
  const written = metaOf(pod);
  const namespace = written.namespace || DEFAULT_NAMESPACE;
  const metadata = { ...written, namespace, name: `${written.name}-${node}`, uid };
  return { metadata, spec: { ...spec, nodeName: node }, isStatic: true, ended: false };
}

async function readFiles(files: readonly string[], node: string): Promise<StaticReading> {
  const { admitAll, readPaths } = await import('../../../libs/decisions/manifest/read.ts');
  const { formatProblem } = await import('../../../libs/decisions/manifest/problems.ts');
  const { manifests, problems: found } = admitAll(await readPaths(files));
  const refusals = found.filter(({ warning }) => !warning);
  const problems = refusals.map(formatProblem);
  const pods: ListedPod[] = [];
  let bytes = 0;
  for (const { object, file, lineOf } of manifests) {
    if (refusals.some((refusal) => refusal.file === file)) continue;
    const refuse = (cause: string): void => void problems.push(`${file}:${lineOf('')}: ${cause}`);
    if (!isMessage(object, PodSchema) || !object.spec) refuse('only a Pod can be static');
    else if (refersToConfig(object.spec)) refuse('a static pod cannot refer to a ConfigMap or a Secret');
    else {
      bytes += toBinary(PodSchema, object).length;
      if (bytes > TOTAL_MAX_BYTES) refuse("a node's static pods may take 128 KiB in all");
      else pods.push(asStatic(object, object.spec, node));
    }
  }
  return { pods, problems, warnings: found.filter(({ warning }) => warning).map(formatProblem) };
}

/** The function it returns reads the folder, and resolves to undefined if nothing in it has changed. */
export function createStaticReader(folder: string, node: string): () => Promise<StaticReading | undefined> {
  let lastStamp: string | undefined;

  async function list(): Promise<string[]> {
    const names = folder === '' ? [] : await readdir(folder);
    return names
      .filter((name) => /^[^.].*\.(ya?ml|json)$/i.test(name))
      .sort()
      .map((name) => join(folder, name));
  }

  return async () => {
    let failure: string | undefined;
    const files = await list().catch((error) => {
      failure = `cannot read the static-pod folder: ${messageOf(error)}`;
      return [];
    });
    const stats = await Promise.all(files.map((file) => stat(file).catch(() => undefined)));
    const stamp =
      failure ?? files.map((file, index) => `${file} ${stats[index]?.size} ${stats[index]?.ctimeMs}`).join('\n');
    if (stamp === lastStamp) return undefined;
    const reading =
      files.length > 0 ? await readFiles(files, node) : { pods: [], problems: failure ? [failure] : [], warnings: [] };
    lastStamp = stamp;
    return reading;
  };
}

/** A mistake in a file must not stop what the file described, so while there is one, pods are replaced but not removed. */
export function staticPodsToRun({ pods, problems }: StaticReading, running: readonly WantedPod[]): ListedPod[] {
  const named = new Set(pods.map(({ metadata }) => keyOf(metadata)));
  const kept = problems.length === 0 ? [] : running.filter(({ metadata }) => !named.has(keyOf(metadata)));
  return [...pods, ...kept.map((pod) => ({ ...pod, ended: false }))];
}
