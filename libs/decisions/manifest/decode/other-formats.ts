import { childOf, type Mapping, textOf } from '../yaml/tree.ts';

/** What a document is, and what to do with it, if it is one of the YAML files that people take for a manifest. */
export function explainOtherFormat(document: Mapping): string | undefined {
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
