import { type ChildProcess, spawn } from 'node:child_process';
import { appendFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Role } from '../schedule.ts';
import { enter, type Host } from './network.ts';

const RESTART_DELAY_MS = 300;
/** These match the log lines of both Berth and etcd. */
const TOOK_THE_LEAD = /"msg":"leading"|became leader at term/;
const LOST_THE_LEAD = /"msg":"lost the lease"|became follower at term/;

export interface LaunchSpec {
  readonly command: readonly string[];
  readonly env?: NodeJS.ProcessEnv;
  /** What it prints once it is up. */
  readonly readyLine: RegExp;
}

export interface MemberOptions extends LaunchSpec {
  readonly role: Role;
  readonly number: number;
  readonly host: Host;
  /** The run's folder. */
  readonly folder: string;
  onCrash(name: string, lastWords: string): void;
}

/** One process of the cluster. Like systemd, this starts it again if it ends unasked. */
export class Member {
  readonly name: string;
  readonly role: Role;
  readonly number: number;
  readonly host: Host;
  isUp = false;
  /** When its log last said that it took the lead, unless it has lost that since. */
  leadingSinceMs: number | undefined;
  readonly #options: MemberOptions;
  readonly #clockFile: string;
  #child: ChildProcess | undefined;
  #isWanted = false;

  constructor(options: MemberOptions) {
    this.#options = options;
    this.name = `${options.role}-${options.number}`;
    this.role = options.role;
    this.number = options.number;
    this.host = options.host;
    this.#clockFile = join(options.folder, 'clocks', this.name);
    for (const folder of ['clocks', 'logs']) mkdirSync(join(options.folder, folder), { recursive: true });
  }

  start(): void {
    this.#isWanted = true;
    if (this.#child) return;
    const { command, env, readyLine, onCrash } = this.#options;
    const [program = '', ...args] = [...enter(this.host), ...command];
    const child = spawn(program, args, {
      env: { PATH: process.env.PATH, CLOCK_OFFSET_FILE: this.#clockFile, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
      // A session of its own, as a service has. Linux then shares the cores out by member, as separate machines would.
      detached: true,
    });
    this.#child = child;
    let lastLine = '';
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on('line', (line) => {
        this.#log(line);
        if (this.#child !== child) return;
        lastLine = line;
        if (readyLine.test(line)) this.isUp = true;
        if (TOOK_THE_LEAD.test(line)) this.leadingSinceMs = performance.now();
        if (LOST_THE_LEAD.test(line)) this.leadingSinceMs = undefined;
      });
    }
    child.on('exit', (code, signal) => {
      this.#log(`-- ended with ${signal ?? code}`);
      // An exit before it is up is no crash: a process that cannot reach its servers at start-up may exit.
      if (this.#isWanted && this.isUp) onCrash(this.name, lastLine);
      this.#child = undefined;
      this.isUp = false;
      this.leadingSinceMs = undefined;
      setTimeout(() => this.#isWanted && this.start(), RESTART_DELAY_MS);
    });
  }

  /** Resolves once the process is gone. It stays so until `start`. */
  async kill(): Promise<void> {
    this.#isWanted = false;
    const child = this.#child;
    if (child?.kill('SIGKILL')) await new Promise((resolve) => child.once('exit', resolve));
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT'): void {
    this.#log(`-- ${signal}`);
    this.#child?.kill(signal);
  }

  setClockOffset(offsetMs: number): void {
    writeFileSync(this.#clockFile, String(offsetMs));
    // A process that is still starting may have no handler yet, and the signal would end it.
    if (this.isUp) this.#child?.kill('SIGUSR2');
  }

  /** Each line starts with the history's time, as the process's own clock may be wrong. */
  #log(line: string): void {
    const seconds = (performance.now() / 1000).toFixed(2);
    appendFileSync(join(this.#options.folder, 'logs', `${this.name}.log`), `${seconds} ${line}\n`);
  }
}
