import type { WhyResponse } from '../../gen/berth/v1/cluster_service_pb.ts';
import { printable } from '../../libs/basics/text/wording.ts';

/** What follows the one-line reason for a wait: the counts, the nearest misses and the advice. */
export function explanationLines({ nodes, reasons, nearest, advice }: WhyResponse, { counts = true } = {}): string[] {
  const width = String(nodes).length;
  const section = (title: string, lines: readonly string[]): string[] =>
    lines.length === 0 ? [] : [title, ...lines.map((line) => `  ${printable(line)}`)];
  const countLines = reasons.map((each) => `${String(each.nodes).padStart(width)} ${each.summary}`);
  const misses = nearest.map(({ message }) => message);
  return [
    ...section(`Nodes (${nodes}):`, counts ? countLines : []),
    ...section('Nearest misses:', misses),
    ...section('Smallest change:', advice === '' ? [] : [advice]),
  ];
}
