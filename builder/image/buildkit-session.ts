import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream, type Stats } from 'node:fs';
import { readlink } from 'node:fs/promises';
import { request } from 'node:http';
import { createServer, type Http2ServerRequest, type Http2ServerResponse } from 'node:http2';
import type { Duplex } from 'node:stream';
import { create, fromBinary, type MessageInitShape, toBinary } from '@bufbuild/protobuf';
import { FileSyncPacket_Type, FileSyncPacketSchema } from '../../gen/berth/internal/v1/buildkit_pb.ts';
import { messageOf } from '../../libs/basics/errors/berth-error.ts';
import type { ContextFile } from './context-files.ts';

const DIFF_COPY = '/moby.filesync.v1.FileSync/DiffCopy';
const HEALTH_CHECK = '/grpc.health.v1.Health/Check';
const GRPC = { ok: '0', unimplemented: '12', internal: '13', headerBytes: 5 };
/** BuildKit repeats each line of .dockerignore as a header. grpc-js accepts at most 128, so it cannot be used here. */
const HEADERS_MAX = 100_000;
const GO_MODE = { directory: 2 ** 31, link: 2 ** 27 };

type Packet = MessageInitShape<typeof FileSyncPacketSchema>;

/** Returns the files for one of BuildKit's requests, given its name for the folder and the paths that it wants. */
export type FileSource = (folder: string, paths: string) => readonly ContextFile[];

export interface BuildKitSession {
  readonly id: string;
  close(): void;
}

function frame(message: Uint8Array): Buffer {
  const header = Buffer.alloc(GRPC.headerBytes);
  header.writeUInt32BE(message.length, 1);
  return Buffer.concat([header, message]);
}

async function* unframe(source: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
  let held: Buffer = Buffer.alloc(0);
  for await (const chunk of source) {
    held = Buffer.concat([held, chunk]);
    while (held.length >= GRPC.headerBytes) {
      const end = GRPC.headerBytes + held.readUInt32BE(1);
      if (held.length < end) break;
      yield held.subarray(GRPC.headerBytes, end);
      held = held.subarray(end);
    }
  }
}

function goModeOf(stats: Stats): number {
  return (stats.isDirectory() ? GO_MODE.directory : stats.isSymbolicLink() ? GO_MODE.link : 0) + (stats.mode & 0o777);
}

/** Lists the files, then sends each that BuildKit asks for. */
async function* diffCopy(files: readonly ContextFile[], incoming: AsyncIterable<Buffer>): AsyncIterable<Packet> {
  // BuildKit treats a file with the last build's size and time as unchanged, and git's times are only whole seconds.
  const modifiedNs = BigInt(Date.now()) * 1_000_000n;
  for (const { path, source, stats } of files) {
    const linkTarget = stats.isSymbolicLink() ? await readlink(source) : '';
    const size = BigInt(stats.isDirectory() ? 0 : stats.size);
    yield { stat: { path, mode: goModeOf(stats), size, modifiedNs, linkTarget } };
  }
  yield {};
  for await (const message of unframe(incoming)) {
    const { type, id, data } = fromBinary(FileSyncPacketSchema, message);
    if (type === FileSyncPacket_Type.FINISH) return yield { type };
    const file = type === FileSyncPacket_Type.REQUEST ? files[id] : undefined;
    if (file === undefined) throw new Error(`BuildKit could not take the files: ${Buffer.from(data)}`);
    for await (const part of createReadStream(file.source)) yield { type: FileSyncPacket_Type.DATA, id, data: part };
    yield { type: FileSyncPacket_Type.DATA, id };
  }
}

/** Resolves to the call's gRPC status. BuildKit pulls without a login when that service is not implemented. */
async function answer(call: Http2ServerRequest, reply: Http2ServerResponse, filesFor: FileSource): Promise<string> {
  if (call.url === HEALTH_CHECK) reply.write(frame(new Uint8Array()));
  else if (call.url === DIFF_COPY) {
    const files = filesFor(String(call.headers['dir-name']), String(call.headers.followpaths));
    for await (const packet of diffCopy(files, call.iterator({ destroyOnReturn: false }))) {
      const bytes = frame(toBinary(FileSyncPacketSchema, create(FileSyncPacketSchema, packet)));
      if (!reply.write(bytes)) await once(reply, 'drain');
    }
  } else return GRPC.unimplemented;
  return GRPC.ok;
}

/**
 * BuildKit fetches a build's files by calling back, with gRPC, over a connection that its client opens. Builds with
 * the same `cacheKey` share one copy of them in the engine.
 */
export async function openSession(socketPath: string, cacheKey: string, files: FileSource): Promise<BuildKitSession> {
  const id = randomUUID();
  const headers = {
    connection: 'Upgrade',
    upgrade: 'h2c',
    'x-docker-expose-session-uuid': id,
    'x-docker-expose-session-name': 'berth',
    'x-docker-expose-session-sharedkey': cacheKey,
    'x-docker-expose-session-grpc-method': [DIFF_COPY, HEALTH_CHECK],
  };
  const socket = await new Promise<Duplex>((resolve, reject) => {
    request({ socketPath, path: '/session', method: 'POST', headers, agent: false })
      .on('upgrade', (_response, upgraded, head) => {
        upgraded.unshift(head);
        resolve(upgraded);
      })
      .on('response', ({ statusCode }) => reject(new Error(`it refuses a BuildKit session (HTTP ${statusCode})`)))
      .on('error', reject)
      .end();
  });
  createServer({ maxHeaderListPairs: HEADERS_MAX, settings: { maxHeaderListSize: 2 ** 24 } }, async (call, reply) => {
    reply.writeHead(200, { 'content-type': 'application/grpc' });
    const trailers = await answer(call, reply, files).then(
      (status) => ({ 'grpc-status': status }),
      (error) => ({ 'grpc-status': GRPC.internal, 'grpc-message': encodeURI(messageOf(error)) }),
    );
    reply.addTrailers(trailers);
    reply.end();
  }).emit('connection', socket);
  return { id, close: () => socket.destroy() };
}
