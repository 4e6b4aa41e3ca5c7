import type { Forecast, ObjectChange, PlannedPod, PlanResponse } from '../../gen/berth/v1/cluster_service_pb.ts';
import { ApplyOutcome } from '../../gen/berth/v1/resource_service_pb.ts';
import { addTo, getOrAdd } from '../../libs/basics/collections/maps.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import { referenceTo } from '../../libs/model/resources/cells.ts';
import { explanationLines } from './explanation.ts';

const NODES_SHOWN = 12;

const indent = (line: string): string => `  ${line}`;
const countPods = (count: number): string => (count === 1 ? '1 pod' : `${count} pods`);

function changeLines({ name, outcome, fields }: ObjectChange): string[] {
  const reference = referenceTo(name?.kind ?? '', name?.name ?? '');
  if (outcome === ApplyOutcome.CREATED) return [`+ ${reference}`];
  if (outcome === ApplyOutcome.UNCHANGED) return [`  ${reference} (unchanged)`];
  const lines = fields.map(({ field, before, after }) => {
    if (before === '') return `+ ${field}: ${after}`;
    return after === '' ? `- ${field}: ${before}` : `~ ${field}: ${before} -> ${after}`;
  });
  return [`~ ${reference}`, ...lines.map((line) => `    ${printable(line)}`)];
}

/** A workload, or a pod without one, with its namespace unless that is the default. */
function subjectOf(pod: string, workload: string): string {
  const [namespace = '', name = ''] = pod.split('/');
  const [kind = '', owner = ''] = workload.split('/');
  const reference = workload === '' ? referenceTo('Pod', name) : referenceTo(kind, owner);
  return namespace === 'default' ? reference : `${reference} in ${printable(namespace)}`;
}

/** Such as "n1 (2), n2". */
function countByNode(nodes: readonly string[]): string {
  const counts = new Map<string, number>();
  for (const node of nodes) addTo(counts, node, 1);
  const places = [...counts].map(([node, count]) => `${node || 'no node'}${count > 1 ? ` (${count})` : ''}`).sort();
  const more = places.length > NODES_SHOWN ? ` and ${places.length - NODES_SHOWN} more nodes` : '';
  return `${printable(places.slice(0, NODES_SHOWN).join(', '))}${more}`;
}

/** One line for each workload and reason, with how many of its pods and their replicas are on each node. */
function byWorkload(pods: readonly PlannedPod[]): string[] {
  const groups = new Map<string, PlannedPod[]>();
  for (const each of pods) {
    const title = `${subjectOf(each.pod, each.workload)}${each.reason && ` (${printable(each.reason)})`}`;
    getOrAdd(groups, title, () => []).push(each);
  }
  return [...groups].map(([title, members]) => {
    const replicas = members.flatMap(({ replicaNodes }) => replicaNodes);
    const copies = replicas.length > 0 ? `; volume replicas on ${countByNode(replicas)}` : '';
    return `${title}: ${countPods(members.length)} on ${countByNode(members.map(({ node }) => node))}${copies}`;
  });
}

function forecastSections({ placed, stopped, pending, replicas }: Forecast): string[][] {
  const waits = pending.flatMap(({ pods, workload, why }) => [
    `${subjectOf(pods[0] ?? '', workload)}: ${countPods(pods.length)}: ${printable(why?.message ?? '')}`,
    ...(why ? explanationLines(why, { counts: false }).map(indent) : []),
  ]);
  const sections = {
    'Would start:': byWorkload(placed),
    'Would stop:': byWorkload(stopped),
    'Would replicate:': replicas.map(({ claim, node }) => printable(`claim ${claim} to ${node}`)),
    'Would wait:': waits,
  };
  return Object.entries(sections).flatMap(([title, lines]) => (lines.length ? [[title, ...lines.map(indent)]] : []));
}

export function formatPlan({ changes, forecast }: PlanResponse): string {
  const count = (outcome: ApplyOutcome): number => changes.filter((change) => change.outcome === outcome).length;
  const { placed = [], stopped = [], pending = [] } = forecast ?? {};
  const waiting = pending.reduce((sum, { pods }) => sum + pods.length, 0);
  const objects = `${count(ApplyOutcome.CREATED)} to create, ${count(ApplyOutcome.CONFIGURED)} to change, ${count(ApplyOutcome.UNCHANGED)} unchanged`;
  const summary = `Plan: ${objects}. Pods: ${placed.length} to start, ${stopped.length} to stop, ${waiting} left waiting.`;
  const sections = [changes.flatMap(changeLines), ...(forecast ? forecastSections(forecast) : []), [summary]];
  return `${sections.map((lines) => lines.join('\n')).join('\n\n')}\n`;
}
