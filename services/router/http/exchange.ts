import {
  type ClientRequest,
  type IncomingMessage,
  type InformationEvent,
  type RequestOptions,
  request as startRequest,
} from 'node:http';
import type { Socket } from 'node:net';
import { failOnSilence } from '../../../libs/model/routes/balancer.ts';
import { type Header, hasBody, pairsOf } from './headers.ts';
import type { ServiceBackend } from './host-rules.ts';

export const HEAD_MAX_BYTES = 64 * 1024;

/** A client's request, ready to be sent on. */
export interface OutgoingRequest {
  readonly incoming: IncomingMessage;
  readonly backend: ServiceBackend;
  readonly path: string;
  readonly headers: readonly Header[];
  /** Called for each 1xx response except 101. */
  inform(interim: InformationEvent): void;
}

export interface PodResponse {
  readonly response: IncomingMessage;
  /** The bare connection, when the pod has switched protocols or has answered a CONNECT. */
  readonly tunnel?: Socket;
}

export interface SendFailure {
  readonly error: unknown;
  /** How far the request got: to no pod, into a pooled connection, into a new one, or to the start of a response. */
  readonly reached: 'nobody' | 'pooled' | 'new' | 'answer';
}

/** Not `pipe`, which waits for a "drain" that Node stops sending once the answer is complete. */
function sendBody(incoming: IncomingMessage, request: ClientRequest): void {
  const resume = (): unknown => incoming.resume();
  const forward = (chunk: Buffer): void => {
    incoming.pause();
    request.write(chunk, resume);
  };
  // Without this, Node closes a connection that has no Agent as soon as the answer is complete.
  request.shouldKeepAlive = true;
  request.flushHeaders();
  incoming.on('data', forward).on('end', () => {
    request.addTrailers(pairsOf(incoming.rawTrailers));
    request.end();
  });
  // A client may not read its answer until all of its body has been taken.
  request.on('close', () => incoming.off('data', forward).resume());
}

/** Sends one request over one connection. Resolves at the start of the answer, while the body may still be going. */
export function exchange(outgoing: OutgoingRequest, connection: RequestOptions): Promise<PodResponse | SendFailure> {
  const { incoming, path, headers } = outgoing;
  const request = startRequest({
    ...connection,
    method: incoming.method,
    path,
    headers: headers.flat(),
    maxHeaderSize: HEAD_MAX_BYTES,
    // The response is framed again for the client, so a pod's mistakes, such as bare line feeds, are harmless.
    insecureHTTPParser: true,
  });
  request.maxHeadersCount = 0;
  const abandon = (): unknown => request.destroy();
  incoming.socket.once('close', abandon);
  request.once('close', () => incoming.socket.off('close', abandon));

  return new Promise((resolve) => {
    let reached = (): SendFailure['reached'] => 'nobody';
    const deliver = (socket: Socket): void => {
      const readBefore = socket.bytesRead;
      reached = () => (socket.bytesRead > readBefore ? 'answer' : request.reusedSocket ? 'pooled' : 'new');
      if (hasBody(incoming)) sendBody(incoming, request);
      else request.end();
    };
    const handOver = (response: IncomingMessage, tunnel: Socket, head: Buffer): void => {
      tunnel.allowHalfOpen = true;
      tunnel.on('error', () => tunnel.destroy()).unshift(head);
      resolve({ response, tunnel });
    };
    request.on('socket', (socket) => {
      // Node reads a head as Latin-1, but writes one that is sent on its own in the socket's encoding.
      socket.setDefaultEncoding('latin1');
      if (!socket.connecting) return deliver(socket);
      failOnSilence(socket);
      socket.once('connect', () => deliver(socket));
    });
    request.on('error', (error) => resolve({ error, reached: reached() }));
    request.on('information', outgoing.inform).on('upgrade', handOver).on('connect', handOver);
    request.on('response', (response) => {
      if (response.statusCode === 101) {
        resolve({ error: 'it switched protocols without naming one', reached: 'answer' });
        request.destroy();
      }
      // Node treats a reset as the end of a response without a length. That is right only if the pod left a body
      // unread.
      if (!hasBody(incoming)) request.on('error', (error) => response.complete || response.destroy(error));
      resolve({ response });
    });
  });
}
