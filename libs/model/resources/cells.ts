import type { PodTemplateSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { formatDuration } from '../../basics/text/duration.ts';
import { printable } from '../../basics/text/wording.ts';

export const NONE = '<none>';

export function formatAge(timestamp: string | undefined): string {
  return timestamp ? formatDuration(Date.now() - Date.parse(timestamp)) : NONE;
}

export const formatAgo = (timestamp: string): string => (timestamp ? `${formatAge(timestamp)} ago` : 'never');

export function formatList(items: readonly string[] | undefined): string {
  return items?.join(',') || NONE;
}

export function formatLabels(labels: Readonly<Record<string, string | number>> | undefined): string {
  const pairs = Object.entries(labels ?? {}).map(([key, value]) => `${key}=${value}`);
  return formatList(pairs.sort());
}

/** "deployment/web", which every command takes back as an argument. */
export function referenceTo(kind: string, name: string): string {
  return printable(`${kind.toLowerCase()}/${name}`);
}

export function formatImages(template: PodTemplateSpec | undefined): string {
  return formatList(template?.spec?.containers.map(({ image }) => image || '<process>'));
}

/** Stands for a value that the reader may not see. */
export const HIDDEN = '(hidden)';
