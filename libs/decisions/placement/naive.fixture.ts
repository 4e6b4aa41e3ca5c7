/**
 * Placement's rules, written again the slow and obvious way over plain data. It shares no code with the engine, so
 * that the property tests have something to disagree with.
 */
import fc from 'fast-check';
import { node, pod } from './placement.fixture.ts';

const HOST = 'kubernetes.io/hostname';
const APPS = ['a', 'b', 'c'];
const app = fc.constantFrom(...APPS);
const topologyKey = fc.constantFrom(HOST, 'zone', 'rack');
const sometimes = <Value>(value: fc.Arbitrary<Value>, oneIn = 4) =>
  fc.oneof({ arbitrary: fc.constant(undefined), weight: oneIn - 1 }, { arbitrary: value, weight: 1 });
const attribute = fc.constantFrom('hostname', 'zone', 'rack');
const rule = fc.oneof(
  fc.record({ op: fc.constant('UNIQUE'), attribute }),
  fc.record({ op: fc.constant('MAXPER'), attribute, value: fc.integer({ min: 1, max: 3 }) }),
  fc.constantFrom(
    { op: 'GROUPBY', attribute: 'zone', value: ['x', 'y'] },
    { op: 'GROUPBY', attribute: 'hostname', value: ['n0', 'n1', 'n2'] },
    { op: 'CLUSTER', attribute: 'zone', value: ['x', 'z'] },
    { op: 'GREATER', attribute: 'rack', value: 1 },
    { op: 'EXCLUDE', attribute: '', value: ['app:a'] },
  ),
);
const term = fc.record({ app, key: topologyKey });

export const someNode = fc.record({
  cpu: fc.constantFrom(2, 4, 8),
  memory: fc.constantFrom(2, 4, 8),
  gpu: fc.constantFrom(0, 0, 2),
  pods: fc.constantFrom(3, 10),
  zone: fc.constantFrom('x', 'x', 'y', 'y', 'z', undefined),
  rack: fc.constantFrom('1', '2', '3'),
  taint: sometimes(fc.constantFrom('NoSchedule', 'PreferNoSchedule'), 5),
  cordoned: sometimes(fc.constant(true), 10),
});

export const someTemplate = fc.record({
  app,
  namespace: fc.constantFrom('default', 'default', 'default', 'other'),
  cpu: fc.constantFrom(0.5, 1, 2),
  memory: fc.constantFrom(0.5, 1, 2),
  gpu: sometimes(fc.constant(1), 8),
  port: sometimes(fc.constantFrom(80, 81), 8),
  portAddress: fc.constantFrom('', '0.0.0.0', '10.0.0.1', '10.0.0.2'),
  zone: sometimes(fc.constantFrom('x', 'y'), 8),
  tolerant: fc.boolean(),
  binpack: fc.boolean(),
  groups: sometimes(fc.array(fc.array(rule, { minLength: 1, maxLength: 2 }), { minLength: 1, maxLength: 2 }), 3),
  near: sometimes(term, 6),
  apart: sometimes(term),
  wish: sometimes(fc.record({ app, key: topologyKey, weight: fc.constantFrom(-50, -5, 5, 50) }), 3),
  favouriteRack: sometimes(fc.constantFrom('1', '2')),
  spread: sometimes(
    fc.record({
      key: topologyKey,
      maxSkew: fc.constantFrom(1, 2),
      minDomains: fc.constantFrom(1, 1, 3),
      soft: fc.boolean(),
    }),
    2,
  ),
});

type Generated<Of> = Of extends fc.Arbitrary<infer Value> ? Value : never;
export type Machine = Generated<typeof someNode> & { name: string };
export type Template = Generated<typeof someTemplate>;
export type Resident = { template: Template; on: Machine };

export function engineNode({ name, cpu, memory, gpu, pods, zone, rack, taint, cordoned }: Machine) {
  return node(name, {
    labels: { rack, ...(zone && { zone }) },
    size: { cpu: `${cpu}`, memory: `${memory}Gi`, pods: `${pods}`, 'example.com/gpu': `${gpu}` },
    spec: { unschedulable: cordoned ?? false, taints: taint ? [{ key: 't', effect: taint }] : [] },
  });
}

export function enginePod(template: Template) {
  const { app, namespace, cpu, memory, gpu = 0, port, zone, near, apart, wish, favouriteRack, spread } = template;
  const termOf = (each) => ({ labelSelector: { matchLabels: { app: each.app } }, topologyKey: each.key });
  const affinity = (required, sign: number) => ({
    requiredDuringSchedulingIgnoredDuringExecution: required ? [termOf(required)] : [],
    preferredDuringSchedulingIgnoredDuringExecution:
      wish && wish.weight * sign > 0 ? [{ weight: wish.weight * sign, podAffinityTerm: termOf(wish) }] : [],
  });
  const preference = { matchExpressions: [{ key: 'rack', operator: 'In', values: [favouriteRack ?? 'none'] }] };
  const whenUnsatisfiable = spread?.soft ? 'ScheduleAnyway' : 'DoNotSchedule';
  return pod(app, {
    namespace,
    hostPort: port,
    hostIP: template.portAddress,
    requests: { cpu: `${cpu}`, memory: `${memory}Gi`, 'example.com/gpu': `${gpu}` },
    spec: {
      nodeSelector: zone ? { zone } : {},
      placementStrategy: template.binpack ? 'binpack' : 'spread',
      tolerations: template.tolerant ? [{ key: 't', operator: 'Exists' }] : [],
      constraints: (template.groups ?? []).map((anyOf) => ({ anyOf })),
      affinity: {
        nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 20, preference }] },
        podAffinity: affinity(near, 1),
        podAntiAffinity: affinity(apart, -1),
      },
      topologySpreadConstraints: spread
        ? [{ ...termOf({ app, ...spread }), maxSkew: spread.maxSkew, minDomains: spread.minDomains, whenUnsatisfiable }]
        : [],
    },
  });
}

const label = (machine: Machine, key: string) => (key === HOST || key === 'hostname' ? machine.name : machine[key]);
const together = (a: Machine, b: Machine, key: string) =>
  label(a, key) !== undefined && label(a, key) === label(b, key);
const selects = (owner: Template, { app }: { app: string }, other: Template) =>
  other.app === app && other.namespace === owner.namespace;
const used = (residents: Resident[], machine: Machine, resource: string) =>
  residents.reduce((sum, { template, on }) => sum + (on === machine ? (template[resource] ?? 0) : 0), 0);

const everywhere = ({ portAddress }: Template) => !portAddress.startsWith('10.');
const sharePort = (a: Template, b: Template) =>
  a.port && a.port === b.port && (everywhere(a) || everywhere(b) || a.portAddress === b.portAddress);

function passes({ op, attribute, value }, subject: Template, machine: Machine, residents: Resident[]): boolean {
  const isOwn = ({ template }: Resident) => selects(subject, subject, template);
  if (op === 'EXCLUDE')
    return !residents.some((each) => each.on === machine && each.template.app === 'a' && !isOwn(each));
  const held = label(machine, attribute);
  const count = (text: string) => residents.filter((each) => isOwn(each) && label(each.on, attribute) === text).length;
  if (held === undefined) return false;
  if (op === 'UNIQUE') return count(held) === 0;
  if (op === 'MAXPER') return count(held) < value;
  if (op === 'GREATER') return Number(held) > value;
  if (op === 'CLUSTER') return value.includes(held);
  const total = value.map(count).reduce((a, b) => a + b);
  return value.includes(held) && count(held) < Math.ceil((total + 1) / value.length);
}

function peersIn(subject: Template, machine: Machine, residents: Resident[]): number {
  return residents.filter(
    ({ template, on }) =>
      selects(subject, subject, template) &&
      together(on, machine, subject.spread.key) &&
      (!subject.zone || on.zone === subject.zone),
  ).length;
}

function keepsSpread(subject: Template, machine: Machine, machines: Machine[], residents: Resident[]): boolean {
  const { key, maxSkew, minDomains } = subject.spread;
  if (label(machine, key) === undefined) return false;
  const counted = machines.filter((each) => label(each, key) && (!subject.zone || each.zone === subject.zone));
  const domains = new Set(counted.map((each) => label(each, key))).size;
  const least = domains < minDomains ? 0 : Math.min(...counted.map((each) => peersIn(subject, each, residents)));
  return peersIn(subject, machine, residents) + 1 - least <= maxSkew;
}

function hasCompany(subject: Template, machine: Machine, residents: Resident[]): boolean {
  const { near } = subject;
  const wanted = residents.filter(({ template, on }) => selects(subject, near, template) && label(on, near.key));
  if (label(machine, near.key) === undefined) return false;
  return wanted.length === 0 ? near.app === subject.app : wanted.some(({ on }) => together(on, machine, near.key));
}

export function isAllowed(subject: Template, machine: Machine, machines: Machine[], residents: Resident[]): boolean {
  const here = residents.filter(({ on }) => on === machine);
  const repels = (a: Template, b: Template, on: Machine) =>
    a.apart && selects(a, a.apart, b) && together(on, machine, a.apart.key);
  return (
    !machine.cordoned &&
    (machine.taint !== 'NoSchedule' || subject.tolerant) &&
    (!subject.zone || subject.zone === machine.zone) &&
    here.length < machine.pods &&
    ['cpu', 'memory', 'gpu'].every(
      (each) => !subject[each] || used(here, machine, each) + subject[each] <= machine[each],
    ) &&
    !here.some(({ template }) => sharePort(subject, template)) &&
    (subject.groups ?? []).every((group) => group.some((each) => passes(each, subject, machine, residents))) &&
    (!subject.near || hasCompany(subject, machine, residents)) &&
    !residents.some(({ template, on }) => repels(subject, template, on) || repels(template, subject, on)) &&
    (!subject.spread || subject.spread.soft || keepsSpread(subject, machine, machines, residents))
  );
}

function pointsOf(subject: Template, machine: Machine, residents: Resident[]): number {
  const pull = (owner: Template, term, weight: number, other: Template, on: Machine) =>
    term && selects(owner, term, other) && together(on, machine, term.key) ? weight : 0;
  let points = subject.favouriteRack === machine.rack ? 20 : 0;
  if (machine.taint === 'PreferNoSchedule' && !subject.tolerant) points -= 1_000;
  if (subject.spread?.soft) {
    points -= 100 * (label(machine, subject.spread.key) ? peersIn(subject, machine, residents) : 2 ** 31);
  }
  for (const { template, on } of residents) {
    points += pull(subject, subject.wish, subject.wish?.weight, template, on);
    points += pull(template, template.wish, template.wish?.weight, subject, on);
    points += pull(template, template.near, 1, subject, on);
  }
  return points;
}

/** Every allowed machine, the best first. */
export function rank(subject: Template, machines: Machine[], residents: Resident[]): Machine[] {
  const load = (each: Machine) =>
    used(residents, each, 'cpu') / each.cpu + used(residents, each, 'memory') / each.memory;
  const wastes = (each: Machine) => Number(each.gpu > 0 && !subject.gpu);
  const replicas = (each: Machine) =>
    subject.binpack
      ? 0
      : residents.filter(({ template, on }) => on === each && selects(subject, subject, template)).length;
  return machines
    .filter((machine) => isAllowed(subject, machine, machines, residents))
    .sort(
      (a, b) =>
        pointsOf(subject, b, residents) - pointsOf(subject, a, residents) ||
        replicas(a) - replicas(b) ||
        wastes(a) - wastes(b) ||
        (subject.binpack ? load(b) - load(a) : load(a) - load(b)) ||
        (a.name < b.name ? -1 : 1),
    );
}
