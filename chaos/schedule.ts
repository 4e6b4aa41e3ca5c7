import { createRandom, type Random } from './random.ts';

export const ELECTED = [
  'storage',
  'pod-source',
  'scheduler-offer',
  'storage-extender',
  'controller',
  'command-delivery',
] as const;
export const SERVICES = [...ELECTED, 'api'] as const;
export const ROLES = [...SERVICES, 'etcd', 'nats', 'agent'] as const;
export type Role = (typeof ROLES)[number];

/** The leader at the time of the fault, or a replica by its number. */
export type Which = 'leader' | number;

export type Fault =
  | { readonly kind: 'kill' | 'pause' | 'isolate'; readonly role: Role; readonly which: Which }
  /** The member loses one kind of server, and everything else can still reach it. */
  | { readonly kind: 'cut'; readonly role: Role; readonly which: Which; readonly from: 'etcd' | 'nats' }
  | { readonly kind: 'step-clock'; readonly role: Role; readonly which: Which; readonly hours: number }
  /** Cut off, then everything on the machine is killed, and the agent started while it is still cut off. */
  | { readonly kind: 'reboot'; readonly role: 'agent'; readonly which: number }
  /** Every replica at once. NATS holds everything, the list of nodes too, only in memory, so for it that is a wipe. */
  | { readonly kind: 'kill-all' | 'wipe'; readonly role: Role }
  /** The members with this number, one of each role, are partitioned from the rest. */
  | { readonly kind: 'split'; readonly which: number };

/** Faults that strike together, and are healed together. */
export type Round = readonly Fault[];

/** These strike the two nodes of a replicated volume, one after another, while the rounds go on. */
export const VOLUME_FAULTS = [
  'lose-control-plane',
  'pause-primary',
  'kill-primary',
  'isolate-primary',
  'power-off-primary',
  'part-from-replica',
  'kill-replica',
] as const;
export type VolumeFault = (typeof VOLUME_FAULTS)[number];

/** A volume's fault takes about as long as this many rounds. */
const ROUNDS_PER_VOLUME_FAULT = 3;
const CLOCK_STEPS_HOURS = [-24, -1, 1, 24];
const THREE = [1, 2, 3];

const hasLeader = (role: Role): boolean => role === 'etcd' || ELECTED.some((each) => each === role);

/** Whether it leaves a role with no replica, so that nothing can be expected of the cluster until it is healed. */
export const isOutage = ({ kind }: Fault): boolean => kind === 'kill-all' || kind === 'wipe';

export function describeFault(fault: Fault): string {
  if (fault.kind === 'split') return `split zone ${fault.which}`;
  if (!('which' in fault)) return `${fault.kind} ${fault.role}`;
  const detail =
    fault.kind === 'cut' ? ` from ${fault.from}` : fault.kind === 'step-clock' ? ` by ${fault.hours} h` : '';
  return `${fault.kind} ${fault.role} ${fault.which}${detail}`;
}

/** Every kind of fault on every role that it applies to. */
function newDeck(random: Random): Fault[] {
  const anyOf = (role: Role): number => random.pick(SERVICES.some((each) => each === role) ? [1, 2] : THREE);
  const leaderOrAnyOf = (role: Role): Which => (hasLeader(role) ? 'leader' : anyOf(role));
  const deck: Fault[] = [
    { kind: 'reboot', role: 'agent', which: anyOf('agent') },
    { kind: 'reboot', role: 'agent', which: anyOf('agent') },
    { kind: 'wipe', role: 'nats' },
    { kind: 'kill-all', role: random.pick(['etcd', 'storage']) },
    { kind: 'kill-all', role: random.pick(SERVICES) },
    { kind: 'split', which: random.pick(THREE) },
    { kind: 'cut', role: 'storage', which: 'leader', from: 'etcd' },
  ];
  for (const role of ROLES) {
    for (const kind of ['kill', 'pause', 'isolate'] as const) deck.push({ kind, role, which: leaderOrAnyOf(role) });
    if (hasLeader(role)) deck.push({ kind: random.pick(['kill', 'pause']), role, which: anyOf(role) });
    // The two servers are static programs, whose clocks cannot be moved without moving the machine's.
    if (role === 'etcd' || role === 'nats') continue;
    deck.push({ kind: 'step-clock', role, which: leaderOrAnyOf(role), hours: random.pick(CLOCK_STEPS_HOURS) });
    if (random.below(2) === 0) deck.push({ kind: 'cut', role, which: leaderOrAnyOf(role), from: 'nats' });
  }
  return random.shuffled(deck);
}

/** The roles of which the fault takes a replica away. */
function rolesTaken(fault: Fault): readonly Role[] {
  if (fault.kind === 'split') return ROLES;
  return fault.kind === 'step-clock' ? [] : [fault.role];
}

/** A role loses one replica at a time, so quorums and standbys remain. */
function fits(fault: Fault, round: Round): boolean {
  const taken = round.flatMap(rolesTaken);
  if (fault.kind === 'step-clock')
    return !round.some((other) => other.kind === fault.kind && other.role === fault.role);
  return !rolesTaken(fault).some((role) => taken.includes(role));
}

/** The first faults, chosen so that even the shortest run tests every promise. */
const OPENING: Round = [
  { kind: 'reboot', role: 'agent', which: 1 },
  { kind: 'pause', role: 'storage', which: 'leader' },
];

/** Deals `count` faults from shuffled decks, at most `overlap` to a round. The same seed gives the same rounds. */
export function planRounds(seed: number, { count, overlap }: { count: number; overlap: number }): Round[] {
  const random = createRandom(seed, 'schedule');
  const rounds: Round[] = [];
  let deck = [...OPENING, ...newDeck(random)];
  for (let left = count; left > 0; ) {
    if (deck.length < overlap) deck = [...deck, ...newDeck(random)];
    const round: Fault[] = [];
    for (const fault of deck) if (round.length < Math.min(overlap, left) && fits(fault, round)) round.push(fault);
    deck = deck.filter((fault) => !round.includes(fault));
    rounds.push(round);
    left -= round.length;
  }
  return rounds;
}

/** Even the shortest run has the first two, which test both of the volume's promises. */
export function planVolumeFaults(seed: number, rounds: number): VolumeFault[] {
  const random = createRandom(seed, 'volume');
  const count = Math.max(2, Math.floor(rounds / ROUNDS_PER_VOLUME_FAULT));
  const faults: VolumeFault[] = [...VOLUME_FAULTS];
  while (faults.length < count) faults.push(...random.shuffled(VOLUME_FAULTS));
  return faults.slice(0, count);
}
