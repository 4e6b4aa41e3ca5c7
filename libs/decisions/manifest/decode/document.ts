import { create, fromJson } from '@bufbuild/protobuf';
import { ObjectMetaSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import { quote } from '../../../basics/text/wording.ts';
import { Field } from '../../../model/resources/field.ts';
import { type AnyObject, DEFAULT_NAMESPACE, type Kind } from '../../../model/resources/kinds.ts';
import type { Manifest, ManifestProblem } from '../problems.ts';
import { childOf, isEmpty, isNull, lineAt, type Mapping, type Tree, textOf } from '../yaml/tree.ts';
import { checkHooks } from './hooks.ts';
import { supportFor } from './kind-support.ts';
import { decodeMessage } from './message.ts';
import { refuseShape } from './scalar.ts';

export interface ReadOptions {
  /** For objects that name none. An object that names another is refused. Default: "default", refusing nothing. */
  readonly namespace?: string;
  /** Only warn of a kind, such as CiliumNetworkPolicy, that is unsafe to leave out. */
  readonly skipUnsupported?: boolean;
}

export interface ReadResult {
  /** If any problem is a refusal, these may lack the refused fields. */
  readonly manifests: Manifest[];
  readonly problems: ManifestProblem[];
}

function mappingOf(line: number, fields: Record<string, Tree | string>): Mapping {
  const entries = Object.entries(fields).map(([key, value]): [string, Tree] => [
    key,
    typeof value === 'string' ? { shape: 'leaf', line, value, text: value } : value,
  ]);
  return { shape: 'mapping', line, entries: new Map(entries) };
}

/** autoscaling/v1 has one number where v2 has a list of metrics. */
function upgradeAutoscaler(spec: Mapping): Mapping {
  const percent = spec.entries.get('targetCPUUtilizationPercentage');
  if (percent === undefined) return spec;
  const { line } = percent;
  const target = mappingOf(line, { type: 'Utilization', averageUtilization: percent });
  const metric = mappingOf(line, { type: 'Resource', resource: mappingOf(line, { name: 'cpu', target }) });
  const entries = new Map(spec.entries).set('metrics', { shape: 'list', line, items: [metric] });
  entries.delete('targetCPUUtilizationPercentage');
  return { ...spec, entries };
}

function bodyOf(tree: Mapping, apiVersion: string): Mapping {
  const entries = new Map(tree.entries);
  entries.delete('apiVersion');
  entries.delete('kind');
  const spec = entries.get('spec');
  if (apiVersion === 'autoscaling/v1' && spec?.shape === 'mapping') entries.set('spec', upgradeAutoscaler(spec));
  return { ...tree, entries };
}

function decodeObject(kind: Kind, body: Mapping, root: Field, { namespace }: ReadOptions): AnyObject {
  const object: AnyObject = fromJson(kind.schema, decodeMessage(kind.schema, body, root) ?? {});
  object.metadata ??= create(ObjectMetaSchema);
  const { metadata } = object;
  metadata.namespace = kind.namespaced ? metadata.namespace || namespace || DEFAULT_NAMESPACE : '';
  if (kind.namespaced && namespace && metadata.namespace !== namespace) {
    root.at('metadata.namespace').refuse(`is ${quote(metadata.namespace)}, but --namespace is ${quote(namespace)}`);
  }
  return object;
}

/** Adds a document's object, or the objects of a list, to `result`. */
export function readDocument(document: Tree, file: string, options: ReadOptions, result: ReadResult): void {
  function visit(tree: Tree, implied: { apiVersion: string; kind: string }): void {
    if (isNull(tree) || (tree.shape === 'mapping' && isEmpty(tree))) return;
    const apiVersion = textOf(childOf(tree, 'apiVersion')) || implied.apiVersion;
    const kind = textOf(childOf(tree, 'kind')) || implied.kind;
    const items = kind.endsWith('List') ? childOf(tree, 'items') : undefined;
    const root = new Field();
    let body = tree;

    if (tree.shape !== 'mapping') refuseShape(tree, root, 'an object with apiVersion and kind');
    else if (items?.shape === 'list') {
      const itemKind = kind.slice(0, -'List'.length);
      for (const item of items.items) visit(item, { apiVersion: itemKind && apiVersion, kind: itemKind });
    } else if (items || kind === 'List') {
      if (items === undefined) root.at('items').refuse('is required');
      else if (!isEmpty(items)) refuseShape(items, root.at('items'), 'a list');
    } else if (checkHooks(tree, kind, root)) {
      const support = supportFor(apiVersion, kind);
      if (support.status === 'supported') {
        body = bodyOf(tree, apiVersion);
        const object = decodeObject(support.kind, body, root, options);
        result.manifests.push({ object, file, lineOf: (field) => lineAt(body, field) });
      } else if (support.status === 'mistaken') root.at(support.field).refuse(support.message);
      else if (support.status === 'skipped') root.warn(`is skipped: Berth has no such kind in ${apiVersion}`);
      else if (options.skipUnsupported) root.warn(`is skipped, so ${support.harm}`);
      else root.refuse(`is not supported, so ${support.harm}; pass --skip-unsupported to go on without it`);
    }

    const subject = `${kind} ${textOf(childOf(childOf(tree, 'metadata'), 'name'))}`.trim();
    for (const problem of root.problems) {
      result.problems.push({ ...problem, file, line: lineAt(body, problem.field), subject });
    }
  }

  const message = document.shape === 'mapping' ? explainOtherFormat(document) : undefined;
  if (message === undefined) visit(document, { apiVersion: '', kind: '' });
  else result.problems.push({ file, line: document.line, subject: '', field: '', message, warning: false });
}

/** What a document is, and what to do with it, if it is one of the YAML files that people take for a manifest. */
function explainOtherFormat(document: Mapping): string | undefined {
  const has = (key: string): boolean => document.entries.has(key);
  if (has('kind')) return undefined;
  if (!has('apiVersion') && childOf(document, 'services')?.shape === 'mapping') {
    return 'is a Docker Compose file, and Berth reads Kubernetes manifests; "kompose convert" makes them from it';
  }
  if (/^v[12]$/.test(textOf(childOf(document, 'apiVersion'))) && has('name') && has('version')) {
    return 'describes a Helm chart; render it with "helm template NAME FOLDER | berth apply -f -"';
  }
  if (childOf(document, 'resources')?.shape === 'list') {
    return 'is a kustomization; render it with "kubectl kustomize FOLDER | berth apply -f -"';
  }
  return undefined;
}
