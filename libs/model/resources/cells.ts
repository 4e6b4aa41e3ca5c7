import { formatDuration } from '../../basics/text/duration.ts';

export { formatDuration };

export const NONE = '<none>';

export function formatAge(timestamp: string | undefined): string {
  return timestamp ? formatDuration(Date.now() - Date.parse(timestamp)) : NONE;
}

export function formatList(items: readonly string[] | undefined): string {
  return items?.join(',') || NONE;
}

export function formatLabels(labels: Readonly<Record<string, string | number>> | undefined): string {
  return formatList(
    Object.entries(labels ?? {})
      .map(([key, value]) => `${key}=${value}`)
      .sort(),
  );
}
