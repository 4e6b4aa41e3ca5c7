// Handles requests that Node's server cannot parse as they are. Each is rewritten, and the server reads it again.
import { type IncomingMessage, METHODS, type Server, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { HEAD_MAX_BYTES } from './exchange.ts';
import { headOf, pairsOf } from './headers.ts';
import type { HttpRefusal } from './host-rules.ts';
import { refuseAndClose } from './relay.ts';

const REQUEST_LINE = /^(?<method>[A-Z][A-Z\d_-]*) \S+ HTTP\/1\.[01]\r?\n/;
const TOO_LARGE: HttpRefusal = { status: 431, reason: `the headers take more than ${HEAD_MAX_BYTES / 1024} KiB` };

type ParseError = Error & { code?: string; reason?: string; rawPacket?: Buffer };

function reread(server: Server, socket: Socket, bytes: Buffer): void {
  socket.unshift(bytes);
  server.emit('encrypted' in socket ? 'secureConnection' : 'connection', socket);
}

/** Node hands over the connection at any Upgrade header. This has the request served as a plain one. */
export function declineUpgrade(server: Server, request: IncomingMessage, rest: Buffer): void {
  const { method, url, httpVersion, rawHeaders, socket } = request;
  const headers = pairsOf(rawHeaders).filter(([name]) => name.toLowerCase() !== 'upgrade');
  reread(server, socket, Buffer.concat([headOf(`${method} ${url} HTTP/${httpVersion}`, headers), rest]));
}

/** Repairs what RFC 9112 lets a recipient repair: bare line feeds, folded lines, and the same length given twice. */
function repairHead(head: string): string {
  const unfolded = head.replace(/\r?\n[ \t]+/g, ' ');
  const lines = unfolded.split(/\r?\n/).map((line) => line.replace(/^(content-length: *(\d+))(, *\2)+$/i, '$1'));
  const kept = lines.filter((line, index) => !/^content-length:/i.test(line) || lines.indexOf(line) === index);
  // Whoever passed on such a request may disagree about where it ends, so nothing may follow it.
  return [...kept, 'Connection: close', '', ''].join('\r\n');
}

function refusalFor({ code, reason, message }: ParseError): HttpRefusal {
  if (code === 'HPE_HEADER_OVERFLOW') return TOO_LARGE;
  if (code === 'ERR_HTTP_REQUEST_TIMEOUT') return { status: 408, reason: 'the headers did not arrive in time' };
  return { status: 400, reason: `the request is malformed: ${reason ?? message}` };
}

/**
 * Parses a request again if Node's parser rejects it, as it does any unknown method, such as Vault's LIST. Call the
 * returned function first with each request: it restores the request's real method.
 */
export function rereadOddRequests(server: Server): (request: IncomingMessage, response?: ServerResponse) => void {
  const answers = new WeakMap<Socket, ServerResponse>();
  /** How much had been read when a connection's last request was over. */
  const idleAtBytes = new WeakMap<Socket, number>();
  const realMethods = new WeakMap<Socket, string>();

  function readHead(socket: Socket, start: Buffer, method: string): void {
    let text = '';
    function take(chunk: Buffer): void {
      text += chunk.toString('latin1');
      const end = /\r?\n\r?\n/.exec(text);
      if (end === null && text.length <= HEAD_MAX_BYTES) return;
      socket.off('data', take);
      if (end === null) return void refuseAndClose(socket, TOO_LARGE);
      const head = repairHead((METHODS.includes(method) ? method : 'POST') + text.slice(method.length, end.index));
      realMethods.set(socket, method);
      reread(server, socket, Buffer.from(head + text.slice(end.index + end[0].length), 'latin1'));
    }
    // This takes the connection from the parser that failed.
    socket.removeAllListeners('data').removeAllListeners('end').on('data', take);
    take(start);
  }

  server.on('clientError', (error: ParseError, socket: Socket) => {
    const { code, rawPacket = Buffer.alloc(0) } = error;
    // The parser that failed still counts the time for its head.
    if (code === 'ERR_HTTP_REQUEST_TIMEOUT' && realMethods.has(socket)) return;
    const answer = answers.get(socket);
    const isAtStart = !answer && socket.bytesRead - rawPacket.length === (idleAtBytes.get(socket) ?? 0);
    const method = REQUEST_LINE.exec(rawPacket.toString('latin1'))?.groups?.method;
    if (method && isAtStart && !realMethods.has(socket)) readHead(socket, rawPacket, method);
    // Garbage after a complete request does not cancel its response, but the connection closes after that.
    else if (answer?.req.complete && !answer.headersSent) answer.shouldKeepAlive = false;
    else if (socket.writable && !answer?.headersSent) refuseAndClose(socket, refusalFor(error));
    else socket.destroy();
  });

  return (request, response) => {
    const { socket } = request;
    request.method = realMethods.get(socket) ?? request.method;
    if (response === undefined) return;
    answers.set(socket, response);
    response.once('finish', () => {
      if (answers.get(socket) !== response || !request.complete) return;
      answers.delete(socket);
      idleAtBytes.set(socket, socket.bytesRead);
    });
  };
}
