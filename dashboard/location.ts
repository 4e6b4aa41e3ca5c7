import type { ObjectMeta } from '../gen/berth/v1/meta_pb.ts';
import { sharedValue } from './shared-value.ts';

export function linkTo(...segments: (string | number)[]): string {
  return `#/${segments.map(encodeURIComponent).join('/')}`;
}

const SECTION_OF_KIND = new Map<string, readonly string[]>([
  ['Node', ['fleet']],
  ['Pod', ['pods']],
  ['App', ['apps']],
  ['Operation', ['operations']],
  ...['Deployment', 'StatefulSet', 'DaemonSet', 'Job', 'CronJob'].map((kind) => [kind, ['workloads', kind]] as const),
]);

/** Undefined for a kind that has no page. */
export function pageOf(kind: string, { namespace, name }: Pick<ObjectMeta, 'namespace' | 'name'>): string | undefined {
  const section = SECTION_OF_KIND.get(kind);
  return section && linkTo(...section, ...(namespace ? [namespace] : []), name);
}

function readPath(): string[] {
  try {
    return location.hash.startsWith('#/')
      ? location.hash.slice(2).split('/').filter(Boolean).map(decodeURIComponent)
      : [];
  } catch {
    // Malformed, so it names no page.
    return [location.hash];
  }
}

export const path = sharedValue(readPath());
addEventListener('hashchange', () => path.set(readPath()));

/** The namespace that lists are filtered to. Empty is every namespace. */
export const chosenNamespace = sharedValue('');
