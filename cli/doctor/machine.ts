import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { access, constants, stat, statfs } from 'node:fs/promises';
import { createServer } from 'node:net';
import { delimiter, dirname } from 'node:path';
import { promisify } from 'node:util';
import { errnoOf, messageOf } from '../../libs/basics/errors/berth-error.ts';
import { LOOPBACK, listen } from '../../libs/basics/net/listeners.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { type DoctorFinding, findingsOf } from '../../libs/transport/service/doctor-findings.ts';
import { type EngineInfo, findEngine } from '../../services/agent/runtimes/container/engine/discovery.ts';
import { chooseParent, readCgroupLayout } from '../../services/agent/runtimes/process/cgroup-parent.ts';

const NODE_MAJOR_MIN = 20;
const GIB = 2 ** 30;
const PROGRAM_TIMEOUT_MS = 10_000;

/** Berth runs without any of these. */
const PROGRAMS = [
  { name: 'git', argument: '--version', neededFor: 'deploying apps with "git push"', debian: 'git' },
  { name: 'nats-server', argument: '--version', neededFor: '"berth up --listen"', debian: 'nats-server' },
  { name: 'etcd', argument: '--version', neededFor: 'several servers', debian: 'etcd-server' },
  { name: 'lvm', argument: 'version', neededFor: 'volumes in LVM volume groups', debian: 'lvm2' },
];

export function checkNode(version: string): DoctorFinding {
  const { ok, failure } = findingsOf('node');
  if (Number.parseInt(version, 10) >= NODE_MAJOR_MIN) return ok(version);
  return failure(`${version} is too old`, `install Node.js ${NODE_MAJOR_MIN} or later`);
}

const nearestExisting = (path: string): string => (existsSync(path) ? path : nearestExisting(dirname(path)));

export async function checkHome(home: string): Promise<DoctorFinding[]> {
  const { ok, warning, failure } = findingsOf('home');
  const existing = nearestExisting(home);
  const elsewhere = 'or set BERTH_HOME to another folder';
  if (!(await stat(existing)).isDirectory()) return [failure(`${existing} is not a folder`, `move it, ${elsewhere}`)];
  try {
    await access(existing, constants.R_OK | constants.W_OK | constants.X_OK);
  } catch {
    return [failure(`this user cannot write to ${existing}`, `run as its owner, ${elsewhere}`)];
  }
  if (existing !== home) return [ok(`${home} will be made when it is needed`)];

  const accessOfOthers = async (path: string): Promise<number> =>
    existsSync(path) ? (await stat(path)).mode & 0o066 : 0;
  const findings: DoctorFinding[] = [];
  if (await accessOfOthers(home)) findings.push(warning(`other users have access to ${home}`, `chmod 700 ${home}`));
  for (const file of [homeFiles.adminToken(home), homeFiles.keys(home)]) {
    if (await accessOfOthers(file)) findings.push(failure(`${file} is not private to its owner`, `chmod 600 ${file}`));
  }
  return findings.length > 0 ? findings : [ok(`${home} is private`)];
}

export function spaceFinding(folder: string, freeBytes: number, totalBytes: number): DoctorFinding {
  const { ok, warning, failure } = findingsOf('disk space');
  const message = `${(freeBytes / GIB).toFixed(1)} of ${(totalBytes / GIB).toFixed(1)} GiB free under ${folder}`;
  const fix = "free some; the store, pods' logs and volumes are kept there";
  if (freeBytes < GIB / 10) return failure(message, fix);
  return freeBytes < Math.max(GIB, totalBytes / 20) ? warning(message, fix) : ok(message);
}

export async function checkSpace(home: string): Promise<DoctorFinding> {
  const folder = nearestExisting(home);
  const { bavail, blocks, bsize } = await statfs(folder);
  return spaceFinding(folder, bavail * bsize, blocks * bsize);
}

/** The ports that `berth up` would take. Port 0 is always free. */
export async function checkPorts(ports: readonly number[]): Promise<DoctorFinding[]> {
  const { ok, failure } = findingsOf('ports');
  const findings: DoctorFinding[] = [];
  for (const port of new Set(ports)) {
    await listen(createServer, [LOOPBACK], port).then(
      (listener) => listener.close(),
      (error) => findings.push(failure(messageOf(error), 'stop that program, or give "berth up" another --port')),
    );
  }
  return findings.length > 0 ? findings : [ok(`free: ${[...new Set(ports)].map((port) => port || 'any').join(', ')}`)];
}

export function checkPrograms(environment: NodeJS.ProcessEnv): Promise<DoctorFinding[]> {
  const env = { ...environment, PATH: [environment.PATH, '/usr/sbin', '/sbin'].join(delimiter) };
  const checks = PROGRAMS.map(async ({ name, argument, neededFor, debian }) => {
    const { ok, note, warning } = findingsOf(name);
    const fix = `install it (on Debian and Ubuntu, "apt install ${debian}")`;
    try {
      const { stdout } = await promisify(execFile)(name, [argument], { env, timeout: PROGRAM_TIMEOUT_MS });
      return ok(/\d+\.\d+[.\d]*/.exec(stdout)?.[0] ?? 'installed');
    } catch (error) {
      if (errnoOf(error) === 'ENOENT') return note(`not installed; it is needed only for ${neededFor}`, fix);
      return warning(`it does not run: ${messageOf(error).trim().split('\n').at(-1)}`, fix);
    }
  });
  return Promise.all(checks);
}

function engineFinding({ product, version, socket, liveRestore, sharesKernel }: EngineInfo): DoctorFinding {
  const { ok, warning } = findingsOf('containers');
  const found = `${product} ${version} at ${socket}`;
  // A desktop engine restarts with its virtual machine, so live-restore could not keep its containers anyway.
  if (liveRestore || !sharesKernel) return ok(found);
  return warning(
    `${found} has live-restore off, so restarting or upgrading it stops every container`,
    'set "live-restore": true in its daemon.json (usually in /etc/docker), then "systemctl reload docker"',
  );
}

export async function checkEngine(setting: string, environment: NodeJS.ProcessEnv): Promise<DoctorFinding> {
  const { note, warning, failure } = findingsOf('containers');
  if (setting === 'off') return note('turned off, so only host processes run here');
  const fix = 'start the engine, and let this user open its socket';
  try {
    const { engine, problems } = await findEngine(setting, environment);
    if (engine) return engineFinding(engine);
    if (problems.length > 0) return warning(problems.join('; '), fix);
    return note('no engine found, so only host processes run here', "to run images, start Docker or Podman's socket");
  } catch (error) {
    // An agent does not start without an engine that was named.
    return failure(messageOf(error), fix);
  }
}

export async function checkCgroups(): Promise<DoctorFinding> {
  const { ok, note } = findingsOf('cgroups');
  const layout = await readCgroupLayout();
  const effect = "so the kernel does not enforce host processes' limits";
  if (layout === undefined) return note(`this system has none, ${effect}`);
  const parent = await chooseParent(layout);
  if (parent) return ok(`version ${parent.version}, with ${parent.cpu ? 'memory and CPU' : 'memory'} limits`);
  return note(`this user may not make one, ${effect}`, 'run the agent as root, or in a systemd unit with Delegate=yes');
}
