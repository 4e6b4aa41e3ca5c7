import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';

/** The harness's address. It routes between the hosts, and is never partitioned from any. */
const HUB = '10.77.0.1';
/** Rules are told apart by their priority, and must come before the main table's. */
const PRIORITIES = 30_000;

export interface Host {
  readonly name: string;
  readonly address: string;
}

export interface Network {
  addHost(name: string): Host;
  /** Silently drops every packet between the two groups, until the function that it returns is called. */
  partition(some: readonly Host[], others: readonly Host[]): () => void;
}

function ip(commands: readonly string[], ...options: string[]): void {
  execFileSync('ip', [...options, '-batch', '-'], { input: commands.join('\n') });
}

/** The command that runs a program on a host. */
export const enter = ({ name }: Host): string[] => ['nsenter', `--net=/run/netns/${name}`];

export function pidsOn({ name }: Host): number[] {
  return execFileSync('ip', ['netns', 'pids', name], { encoding: 'utf8' }).split('\n').filter(Boolean).map(Number);
}

/** A star of network namespaces around the one that this process is in, which must be the run's own. */
export function createNetwork(): Network {
  let hosts = 0;
  let partitions = 0;
  ip(['link set lo up', `address add ${HUB}/32 dev lo`]);
  writeFileSync('/proc/sys/net/ipv4/ip_forward', '1');

  return {
    addHost(name) {
      const link = `host${++hosts}`;
      const address = `10.77.1.${hosts}`;
      ip([
        `netns add ${name}`,
        `link add name ${link} type veth peer name eth0 netns ${name}`,
        `link set ${link} up`,
        `route add ${address}/32 dev ${link}`,
      ]);
      const inside = ['link set lo up', 'link set eth0 up', `address add ${address} peer ${HUB} dev eth0`];
      ip([...inside, `route add default via ${HUB}`], '-netns', name);
      return { name, address };
    },
    partition(some, others) {
      const priority = 1 + (partitions++ % PRIORITIES);
      const rules = some.flatMap(({ address: one }) =>
        others.flatMap(({ address: other }) => [`from ${one} to ${other}`, `from ${other} to ${one}`]),
      );
      ip(rules.map((rule) => `rule add ${rule} blackhole priority ${priority}`));
      return () => ip(rules.map((rule) => `rule delete ${rule} priority ${priority}`));
    },
  };
}
