import { buffer } from 'node:stream/consumers';
import { pack } from 'tar-stream';
import type { StartOptions } from '../../runtime.ts';
import { dial, type Engine } from '../engine/engine.ts';
import { findImage, pull, readEvents } from './images.ts';

/**
 * A sandbox only has to stay alive, which takes a handful of instructions. Making its image here spares every node a
 * pull, so pods start where no registry can be reached.
 */
const REPOSITORY = 'localhost/berth-sandbox';
/** Goes up with each change to the program. A sandbox that exists keeps the image it was made from. */
const TAG = '2';
const FOR_OTHER_ARCHITECTURES = 'registry.k8s.io/pause:3.10';
export const SANDBOX_COMMAND = '/pause';

// With shareProcessNamespace the program inherits the pod's orphans. It ignores SIGCHLD, so the kernel reaps them.
const AMD64 = [
  '6a00 6a00 6a00 6a01', // Push a struct sigaction whose handler is SIG_IGN.
  'bf11000000 4889e6 31d2 41ba08000000 b80d000000 0f05', // rt_sigaction(SIGCHLD, rsp, NULL, 8)
  'b822000000 0f05 ebf7', // Forever: pause().
];
const ARM64 = [
  '200080d2 ff7fbfa9 e07fbfa9', // Push the same struct.
  '200280d2 e1030091 020080d2 030180d2 c81080d2 010000d4', // rt_sigaction(SIGCHLD, sp, NULL, 8)
  '000080d2 010080d2 020080d2 030080d2 280980d2 010000d4 faffff17', // Forever: ppoll(NULL, 0, NULL, NULL), for lack of pause.
];
const PROGRAMS = new Map([
  ['amd64', { machine: 62, code: AMD64.join('') }],
  ['arm64', { machine: 183, code: ARM64.join('') }],
]);

const LOAD_ADDRESS = 0x40_0000;
const FILE_HEADER_BYTES = 64;
const SEGMENT_HEADER_BYTES = 56;

/** A 64-bit little-endian ELF file whose one segment is the whole file. Fields left out are zero. */
function executable({ machine, code }: { machine: number; code: string }): Buffer {
  const headerBytes = FILE_HEADER_BYTES + SEGMENT_HEADER_BYTES;
  const file = Buffer.concat([Buffer.alloc(headerBytes), Buffer.from(code.replaceAll(' ', ''), 'hex')]);
  file.write('\x7fELF\x02\x01\x01', 'latin1');
  file.writeUInt16LE(2, 16); // e_type: executable
  file.writeUInt16LE(machine, 18); // e_machine
  file.writeUInt32LE(1, 20); // e_version
  file.writeUInt32LE(LOAD_ADDRESS + headerBytes, 24); // e_entry
  file.writeUInt32LE(FILE_HEADER_BYTES, 32); // e_phoff
  file.writeUInt16LE(FILE_HEADER_BYTES, 52); // e_ehsize
  file.writeUInt16LE(SEGMENT_HEADER_BYTES, 54); // e_phentsize
  file.writeUInt16LE(1, 56); // e_phnum
  const segment = file.subarray(FILE_HEADER_BYTES);
  segment.writeUInt32LE(1, 0); // p_type: load
  segment.writeUInt32LE(5, 4); // p_flags: read, execute
  segment.writeUInt32LE(LOAD_ADDRESS, 16); // p_vaddr
  segment.writeUInt32LE(file.length, 32); // p_filesz
  segment.writeUInt32LE(file.length, 40); // p_memsz
  segment.writeUInt32LE(0x1_0000, 48); // p_align
  return file;
}

async function importProgram(engine: Engine, program: Buffer): Promise<void> {
  const archive = pack();
  archive.entry({ name: SANDBOX_COMMAND.slice(1), mode: 0o755, mtime: new Date(0) }, program);
  archive.finalize();
  // Podman 4 ignores `tag`, and both engines accept one in `repo`.
  const options = { fromSrc: '-', repo: `${REPOSITORY}:${TAG}` };
  const file = await buffer(archive);
  await readEvents(await dial(engine, { path: '/images/create?', method: 'POST', options, file, isStream: true }));
}

/** Returns the image's name. */
export async function ensureSandboxImage(engine: Engine, options: StartOptions): Promise<string> {
  const program = PROGRAMS.get(engine.architecture);
  const name = program ? `${REPOSITORY}:${TAG}` : FOR_OTHER_ARCHITECTURES;
  if (await findImage(engine, name)) return name;
  await (program ? importProgram(engine, executable(program)) : pull(engine, name, options));
  return name;
}
