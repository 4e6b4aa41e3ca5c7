import { randomUUID } from 'node:crypto';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { inboxPrefixOf } from './subjects.ts';

/** Senders split their batches to stay under this. NATS itself allows 1 MiB unless told otherwise. */
export const MESSAGE_MAX_BYTES = 512 * 1024;

export interface BusMessage {
  readonly subject: string;
  readonly data: Uint8Array;
  /** Answers a request. Does nothing for a plain message, or if `mayReplyTo` rejects its inbox. */
  respond(data: Uint8Array): void;
}

/** A handler's errors are logged, so one malformed message cannot end a service. */
export type MessageHandler = (message: BusMessage) => void | Promise<void>;

/** Best effort: any message may be lost, repeated or reordered. */
export interface Bus {
  publish(subject: string, data: Uint8Array): void;
  /** In `pattern`, `*` matches one token and a final `>` the rest. Returns the function that unsubscribes. */
  subscribe(pattern: string, handler: MessageHandler): () => void;
  /** The first reply. Fails as Unavailable when nobody listens, and DeadlineExceeded when nobody answers. */
  request(subject: string, data: Uint8Array, options: { timeoutMs: number }): Promise<Uint8Array>;
  /** Resolves once everything sent and subscribed so far has reached the server. */
  flush(): Promise<void>;
  /** False while this process is cut off. The silence of others then says nothing about them. */
  isConnected(): boolean;
  /** Controls which nodes may connect. Only the control plane's connection to NATS has one. */
  readonly natsAdmin?: NatsAdmin;
  close(): Promise<void>;
}

export interface NatsAdmin {
  /** The value of `--nats`. */
  readonly url: string;
  /** False if the user's own NATS asks for a password, or for nothing, in place of Berth's credentials. */
  checksCredentials(): boolean;
  /**
   * Tells every reachable NATS server to accept the nodes with these signers and disconnect all others. A server
   * forgets the list when it restarts, so repeat the call. `nodeSigners` is called just before the list is sent.
   */
  setNodeSigners(nodeSigners: () => readonly string[]): Promise<void>;
}

export function checkMessageSize(subject: string, data: Uint8Array): void {
  if (data.length <= MESSAGE_MAX_BYTES) return;
  throw new BerthError('ResourceExhausted', `a message on ${subject} is ${data.length} bytes; the limit is 512 KiB`);
}

export function createInbox(subject: string): string {
  return inboxPrefixOf(subject) + randomUUID();
}

/** Stops a node from making a service publish a reply on a subject that the node itself may not use. */
export function mayReplyTo(subject: string, inbox: string | undefined): inbox is string {
  const prefix = inboxPrefixOf(subject);
  // NATS hangs up on whoever publishes to a subject that is too long.
  return inbox?.startsWith(prefix) === true && /^[\w-]{1,64}$/.test(inbox.slice(prefix.length));
}

export function nobodyListens(subject: string, cause?: unknown): BerthError {
  return new BerthError('Unavailable', `nobody is listening on ${subject}`, { cause });
}

export function nobodyAnswered(subject: string, timeoutMs: number, cause?: unknown): BerthError {
  return new BerthError('DeadlineExceeded', `no answer on ${subject} within ${timeoutMs} ms`, { cause });
}

export function deliver(handler: MessageHandler, message: BusMessage, onError: (error: unknown) => void): void {
  try {
    handler(message)?.catch(onError);
  } catch (error) {
    onError(error);
  }
}
