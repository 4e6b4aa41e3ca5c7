import type { Amounts } from '../../../model/pods/demand.ts';
import { getOrAdd } from '../../../model/resources/label-index.ts';
import type { Preference, Rule } from '../constraints/rule.ts';
import type { Strategy } from '../state/cluster-state.ts';
import { freeOn, type Host, hasRoom, loadOf } from '../state/node-state.ts';
import { Entry, isCheaper, Ranking, type Room, roomOf } from './ranking.ts';

/** More than any host's load, and more than both. */
const WASTE_COST = 1_024;
const DISK_SCORE_COST = 2 * WASTE_COST;

/** A pod's rules and preferences, split by whether a whole cell or each host has to be asked. */
export interface Questions {
  readonly cellRules: readonly Rule[];
  readonly cellPreferences: readonly Preference[];
  readonly hostRules: readonly Rule[];
  readonly hostPreferences: readonly Preference[];
}

export interface PoolOptions {
  readonly hosts: readonly Host[];
  readonly strategy: Strategy;
  /** The resource, besides CPU and memory, to search by. */
  readonly otherResource: string;
  /** Hosts share a cell when they agree on these labels and on their fixed points. */
  readonly topologyKeys: readonly string[];
  fixedPoints(host: Host): number;
  /** The host has something scarce that the pod does not ask for. It is chosen after those that are otherwise equal. */
  wastes(host: Host): boolean;
  /** Among equal points, it counts before waste and the strategy's view of CPU and memory. */
  diskScore?(host: Host): number;
}

interface Cell {
  /** Answers for the whole cell. */
  readonly sample: Host;
  readonly points: number;
  readonly ranking: Ranking;
}

function pointsFor(preferences: readonly Preference[], host: Host): number {
  let points = 0;
  for (const preference of preferences) points += preference.points(host);
  return points;
}

function admitsAll(rules: readonly Rule[], host: Host): boolean {
  for (const rule of rules) if (!rule.admits(host)) return false;
  return true;
}

/**
 * The hosts that some kind of pod is eligible for, ranked so that the best is found without visiting the rest.
 *
 * Scoring every node for every pod is the obvious design, and costs pods times nodes. Here the order of hosts does
 * not depend on the pod, so it is kept between pods and mended only where a host changed. Rules about zones or racks
 * are asked once for each cell of hosts that share those labels. Rules about single hosts are asked lazily, from the
 * top: a host that fails leaves the ranking and one that loses points moves down, until its pods or the question
 * change. The result is exactly what scoring every node would give.
 */
export class Pool {
  readonly hosts: readonly Host[];
  readonly #options: PoolOptions;
  readonly #cells: Cell[];
  readonly #seats = new Map<Host, { entry: Entry; ranking: Ranking }>();
  /** Hosts whose entries are out of date. */
  readonly #changed = new Set<Host>();
  /** Hosts that were moved or taken out for the current question. */
  readonly #judged = new Set<Host>();
  #question = '';

  constructor(options: PoolOptions) {
    this.hosts = options.hosts;
    this.#options = options;
    const cells = new Map<string, Cell>();
    for (const host of options.hosts) {
      const points = options.fixedPoints(host);
      const id = JSON.stringify([points, ...options.topologyKeys.map((key) => host.node.attributes[key])]);
      const { ranking } = getOrAdd(cells, id, () => ({ sample: host, points, ranking: new Ranking() }));
      this.#seats.set(host, { entry: new Entry(host, this.#seats.size), ranking });
      this.#changed.add(host);
      host.watchers.add(this.#changed);
    }
    this.#cells = [...cells.values()];
  }

  /** The host with most points, then the best for the strategy, then the first by name. */
  best(amounts: Amounts, questions: Questions): Host | undefined {
    this.#refresh(questions);
    const amount = (resource: string): number => amounts.get(resource) ?? 0;
    const need = roomOf(amount('cpu'), amount('memory'), amount(this.#options.otherResource));
    const fits = (host: Host): boolean => hasRoom(host, amounts);
    let best: Entry | undefined;
    let bestPoints = Number.NEGATIVE_INFINITY;
    const beats = (entry: Entry, points: number): boolean =>
      best === undefined || points > bestPoints || (points === bestPoints && isCheaper(entry, best));

    for (const { sample, points, ranking } of this.#cells) {
      const head = ranking.head();
      const cellPoints = points + pointsFor(questions.cellPreferences, sample);
      if (!head || !beats(head, cellPoints + head.points) || !admitsAll(questions.cellRules, sample)) continue;
      const entry = this.#bestIn(ranking, need, fits, questions);
      if (entry === undefined || !beats(entry, cellPoints + entry.points)) continue;
      best = entry;
      bestPoints = cellPoints + entry.points;
    }
    return best?.host;
  }

  close(): void {
    for (const host of this.hosts) host.watchers.delete(this.#changed);
  }

  #bestIn(ranking: Ranking, need: Room, fits: (host: Host) => boolean, questions: Questions): Entry | undefined {
    for (let entry = ranking.first(need, fits); entry; entry = ranking.first(need, fits)) {
      const admitted = admitsAll(questions.hostRules, entry.host);
      if (admitted && pointsFor(questions.hostPreferences, entry.host) === entry.points) return entry;
      this.#rank(entry.host, questions);
    }
    return undefined;
  }

  #refresh(questions: Questions): void {
    let question = '';
    for (const rule of questions.hostRules) question += `${rule.stamp()};`;
    for (const preference of questions.hostPreferences) question += `${preference.stamp()};`;
    if (question !== this.#question) {
      this.#question = question;
      for (const host of this.#judged) this.#changed.add(host);
      this.#judged.clear();
      // Laziness can only move a host down, so those that may move up are ranked now.
      for (const each of questions.hostPreferences) for (const host of each.favoured()) this.#changed.add(host);
    }
    if (this.#changed.size === 0) return;
    for (const host of this.#changed) this.#rank(host, questions);
    this.#changed.clear();
  }

  #rank(host: Host, { hostRules, hostPreferences }: Questions): void {
    const seat = this.#seats.get(host);
    if (seat === undefined) return;
    const { entry, ranking } = seat;
    ranking.remove(entry);
    if (freeOn(host, 'pods') === 0) return;
    const admitted = admitsAll(hostRules, host);
    entry.points = pointsFor(hostPreferences, host);
    if (!admitted || entry.points !== 0) this.#judged.add(host);
    if (!admitted) return;
    entry.cost = this.#options.strategy === 'spread' ? loadOf(host) : -loadOf(host);
    if (this.#options.wastes(host)) entry.cost += WASTE_COST;
    entry.cost -= DISK_SCORE_COST * (this.#options.diskScore?.(host) ?? 0);
    entry.room = roomOf(freeOn(host, 'cpu'), freeOn(host, 'memory'), freeOn(host, this.#options.otherResource));
    ranking.add(entry);
  }
}
