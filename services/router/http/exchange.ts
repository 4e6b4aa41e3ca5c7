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
import type { Backend } from './host-rules.ts';

export const HEAD_MAX_BYTES = 64 * 1024;

/** A client's request, ready to be sent on. */
export interface Outgoing {
  readonly incoming: IncomingMessage;
  readonly backend: Backend;
  readonly path: string;
  readonly headers: readonly Header[];
  /** Told of each 1xx answer but 101. */
  inform(interim: InformationEvent): void;
}

export interface Answer {
  readonly response: IncomingMessage;
  /** The bare connection, when the pod has switched protocols or has answered a CONNECT. */
  readonly tunnel?: Socket;
}

export interface Failure {
  readonly error: unknown;
  /** How far the request got: to no pod, into a pooled connection, into a new one, or to the start of an answer. */
  readonly reached: 'nobody' | 'pooled' | 'fresh' | 'answer';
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
export function exchange(outgoing: Outgoing, connection: RequestOptions): Promise<Answer | Failure> {
  const { incoming, path, headers } = outgoing;
  const request = startRequest({
    ...connection,
    method: incoming.method,
    path,
    headers: headers.flat(),
    maxHeaderSize: HEAD_MAX_BYTES,
    // The answer is framed anew for the client, so a pod's slips, such as bare line feeds, can mislead nobody.
    insecureHTTPParser: true,
  });
  request.maxHeadersCount = 0;
  const abandon = (): unknown => request.destroy();
  incoming.socket.once('close', abandon);
  request.once('close', () => incoming.socket.off('close', abandon));

  return new Promise((resolve) => {
    let reached = (): Failure['reached'] => 'nobody';
    const deliver = (socket: Socket): void => {
      const readBefore = socket.bytesRead;
      reached = () => (socket.bytesRead > readBefore ? 'answer' : request.reusedSocket ? 'pooled' : 'fresh');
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
      // Node takes a reset for the end of an answer that has no length. Only an unread body excuses one.
      if (!hasBody(incoming)) request.on('error', (error) => response.complete || response.destroy(error));
      resolve({ response });
    });
  });
}
