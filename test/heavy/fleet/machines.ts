import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { get } from 'node:http';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import type { Outcome } from '../../support/cluster.ts';
import { BERTH, environmentFor } from '../../support/deployments.ts';
import { type Started, startProcess } from '../../support/processes.ts';
import { findOnPath, projectRoot, unpackProgram } from '../../support/programs.ts';

export const notIsolated = process.env.TEST_ISOLATED !== 'true';
if (notIsolated) {
  const advice = 'run the fleet tests as root, with .ci/suites/fleet.sh';
  if (process.env.CI === 'true') throw new Error(advice);
  process.stderr.write(`\nSKIPPING: ${advice}\n`);
}

const PACKAGE_JSON = join(projectRoot, 'package.json');
// On a busy machine a restart can outlast the usual 20 s, and the node's pods would rightly turn unready.
const SETTINGS = { BERTH_HEARTBEAT: '500ms', BERTH_STOP_DELAY: '0', BERTH_NODE_UNKNOWN_AFTER: '5m' };

/** A network namespace with a host name and a home folder of its own. */
export interface Machine {
  readonly name: string;
  readonly address: string;
  readonly home: string;
  /** Of the API, on a server. */
  readonly api: string;
  /** Its network namespace, as `ip netns` knows it. */
  readonly namespace: string;
  /** Runs the command that follows it in the machine's network namespace. */
  readonly enter: readonly string[];
  /** From now on, Berth on this machine has these variables too. */
  configure(settings: Record<string, string>): void;
  /** Gives it a fresh network namespace, with the same address. Its processes stay in the old one, which is cut off. */
  resetNetwork(): Promise<void>;
  /** Runs a command to its end. */
  berth(args: readonly string[], options?: { input?: string; env?: NodeJS.ProcessEnv }): Promise<Outcome>;
  /** Starts the machine's long-running Berth, and resolves once it is ready. */
  start(...args: string[]): Promise<void>;
  running(): Started;
  /** Starts it as `berth up --listen`. */
  serve(...args: string[]): Promise<void>;
  /** From now on, Berth on this machine takes itself for that version. */
  install(version: string): Promise<void>;
  /** From now on, this machine's `berth` is that file. */
  use(program: string): void;
  /** A GET through its router, from where the tests run. */
  fetch(host: string): Promise<string>;
  /** The NATS and etcd that it supervises, by the name of the program. */
  supervised(): Promise<Record<string, number>>;
}

export interface Network {
  add(name: string): Promise<Machine>;
  close(): Promise<void>;
}

const ip = (...lines: string[]) => promisify(execFile)('sh', ['-ec', lines.map((line) => `ip ${line}`).join('\n')]);

async function childrenOf(pid: number | undefined): Promise<Record<string, number>> {
  const pids = (await readFile(`/proc/${pid}/task/${pid}/children`, 'utf8')).split(' ').filter(Boolean);
  const nameOf = (child: string): Promise<string> => readFile(`/proc/${child}/comm`, 'utf8').catch(() => '');
  const named = await Promise.all(pids.map(async (child) => [(await nameOf(child)).trim(), Number(child)] as const));
  return Object.fromEntries(named.filter(([name]) => name === 'etcd' || name === 'nats-server'));
}

/** Machines on one bridge, at 10.78.`subnet`.x. The tests themselves are at .1. `launcher` is a command that runs each Berth. */
export async function createNetwork(subnet: number, launcher: readonly string[] = []): Promise<Network> {
  const folder = await mkdtemp(join(tmpdir(), 'berth-fleet-'));
  const programs = join(folder, 'bin');
  await mkdir(programs);
  const nats = findOnPath('nats-server') ?? unpackProgram('nats-server', 'usr/sbin/nats-server');
  await symlink(nats, join(programs, 'nats-server'));
  await symlink(findOnPath('etcd') ?? unpackProgram('etcd-server', 'usr/bin/etcd'), join(programs, 'etcd'));
  const bridge = `lan${subnet}`;
  // Fixed MAC addresses keep neighbours' caches true while machines come and go.
  const macOf = (host: number): string => `02:00:0a:4e:${subnet.toString(16)}:${host.toString(16)}`;
  await ip(`link add ${bridge} address ${macOf(1)} up type bridge`, `address add 10.78.${subnet}.1/24 dev ${bridge}`);
  const machines: Machine[] = [];
  const processes: (readonly [string, Started])[] = [];
  let lastHost = 1;

  async function add(name: string): Promise<Machine> {
    const host = ++lastHost;
    const address = `10.78.${subnet}.${host}`;
    const home = join(folder, name);
    // Test files that run together may give their machines the same names.
    const namespace = `${bridge}-${host}`;
    const plugIn = [
      `netns add ${namespace}`,
      `link add ${namespace} master ${bridge} up type veth peer name eth0 address ${macOf(host)} netns ${namespace}`,
      `-n ${namespace} address add ${address}/24 dev eth0`,
      `-n ${namespace} link set eth0 up`,
      `-n ${namespace} link set lo up`,
    ];
    await ip(...plugIn);
    const env = environmentFor(home, { ...SETTINGS, PATH: `${programs}${delimiter}${process.env.PATH}` });
    const manifest = join(folder, `${name}.package.json`);
    const named = ['unshare', '--uts', 'sh', '-ec', 'hostname "$0"; exec "$@"', name];
    // Only when asked for, since volumes that one process mounts in its own namespace are hidden from the next.
    const bindManifest = ['unshare', '--mount', 'sh', '-ec', 'mount --bind "$0" "$1"; shift; exec "$@"'];
    let program = BERTH;
    const inside = (args: readonly string[]) => [
      `--net=/run/netns/${namespace}`,
      ...launcher,
      ...named,
      ...(existsSync(manifest) ? [...bindManifest, manifest, PACKAGE_JSON] : []),
      process.execPath,
      program,
      ...args,
    ];
    let running: Started;
    const machine: Machine = {
      name,
      address,
      home,
      api: `${address}:7400`,
      namespace,
      enter: ['nsenter', `--net=/run/netns/${namespace}`],
      configure: (settings) => void Object.assign(env, settings),
      resetNetwork: async () => void (await ip(`link delete ${namespace}`, `netns delete ${namespace}`, ...plugIn)),
      berth: (args, options = {}) =>
        new Promise((resolve) => {
          const child = execFile(
            'nsenter',
            inside(args),
            { env: { ...env, ...options.env } },
            (_error, stdout, stderr) => resolve({ code: child.exitCode ?? -1, stdout, stderr }),
          );
          child.stdin?.on('error', () => {}).end(options.input);
        }),
      async start(...args) {
        running = startProcess('nsenter', inside(args), env);
        processes.push([name, running]);
        await running.waitFor(/ is ready/);
      },
      running: () => running,
      serve: (...args) => machine.start('up', '--listen', address, ...args),
      install: async (version) =>
        writeFile(manifest, JSON.stringify({ ...JSON.parse(await readFile(PACKAGE_JSON, 'utf8')), version })),
      use(given) {
        program = given;
      },
      async fetch(host) {
        const [response] = await once(get({ host: address, port: 7401, headers: { host }, agent: false }), 'response');
        return text(response);
      },
      supervised: () => childrenOf(running.child.pid),
    };
    machines.push(machine);
    return machine;
  }

  return {
    add,
    async close() {
      await Promise.all(processes.map(([, each]) => each.stop('SIGKILL')));
      for (const [name, each] of process.env.TEST_LOG ? processes : [])
        process.stderr.write(`== ${name}\n${each.output()}`);
      // The pods' cgroups are the host's, and would outlive the namespaces.
      await Promise.all(machines.map((machine) => machine.berth(['down'])));
      await rm(folder, { recursive: true, force: true });
    },
  };
}

/** The output of a command that must succeed. */
export async function succeed(running: Promise<Outcome>): Promise<string> {
  const { code, stdout, stderr } = await running;
  if (code !== 0) throw new Error(`exit code ${code}:\n${stderr}`);
  return stdout.trim();
}
