import { createHash } from 'node:crypto';
import type { DescMethod } from '@bufbuild/protobuf';
import type { Authenticate, CallContext } from '../../../libs/transport/rpc/server.ts';
import type { Authenticator } from '../auth/authenticator.ts';
import { type AuditActor, type AuditLog, failureSummary, isRefusal } from './audit-log.ts';
import { type CallSummary, createAuditPolicy } from './policy.ts';

/** A stream that is still open after this long gets an entry then, and another when it ends. */
const LONG_STREAM_MS = 1_000;
const REPEAT_WINDOW_MS = 10 * 60_000;
const REPEATS_REMEMBERED_MAX = 1_000;

type Handler<Actor> = (request: unknown, context: CallContext<Actor>) => unknown;
type CallEnding = ReturnType<typeof failureSummary>;

export interface AuditorOptions {
  readonly audit: AuditLog;
  readonly authenticate: Authenticator;
}

const actionOf = (method: DescMethod): string => `${method.parent.name}.${method.name}`;

/** The function that it returns is false for the first of equal calls in each window, and true for the others. */
function createRepeatFilter(): (call: readonly unknown[]) => boolean {
  const recordedAtMs = new Map<string, number>();
  return (call) => {
    // The caller chooses some of this text, so it may be long.
    const key = createHash('sha256').update(JSON.stringify(call)).digest('base64');
    const nowMs = performance.now();
    if (nowMs - (recordedAtMs.get(key) ?? Number.NEGATIVE_INFINITY) < REPEAT_WINDOW_MS) return true;
    // Forgetting a call only costs an extra entry.
    if (recordedAtMs.size >= REPEATS_REMEMBERED_MAX) recordedAtMs.clear();
    recordedAtMs.set(key, nowMs);
    return false;
  };
}

/** Passes a stream on, and calls `onFirst` with its first message. */
async function* tap(requests: AsyncIterable<unknown>, onFirst: (request: unknown) => void): AsyncIterable<unknown> {
  let isFirst = true;
  for await (const request of requests) {
    if (isFirst) onFirst(request);
    isFirst = false;
    yield request;
  }
}

/** Wraps handlers and authenticators, so that calls and refusals are recorded as the audit policy says. */
export function createCallAuditor({ audit, authenticate }: AuditorOptions) {
  const policy = createAuditPolicy();
  const isRepeat = createRepeatFilter();

  function summarize(method: DescMethod, request: unknown, response: unknown): CallSummary {
    try {
      return policy.get(method)?.(request as never, response as never) ?? {};
    } catch {
      // The request is malformed or never came. The handler reports that, and the call is recorded without objects.
      return {};
    }
  }

  function recorderFor(method: DescMethod, { caller, peer }: CallContext<AuditActor>) {
    const atMs = Date.now();
    return (ending: CallEnding, request: unknown, response?: unknown): void => {
      const { onlyIfRefused, polled, objects, detail, outcome = ending.outcome } = summarize(method, request, response);
      const isRepeatedPoll = () => polled && isRepeat([caller.tokenId, peer, method.name, objects, detail, outcome]);
      if (!isRefusal(outcome) && (onlyIfRefused || isRepeatedPoll())) return;
      const details = [detail, ending.detail].filter(Boolean).join('; ');
      audit.record({ atMs, actor: caller, source: peer, action: actionOf(method), objects, detail: details, outcome });
    };
  }

  function handler<Actor extends AuditActor>(method: DescMethod, handle: Handler<Actor>): Handler<Actor> {
    async function unary(request: unknown, context: CallContext<Actor>): Promise<unknown> {
      const record = recorderFor(method, context);
      try {
        const response = await handle(request, context);
        record({ outcome: 'Ok' }, request, response);
        return response;
      } catch (error) {
        record(failureSummary(error), request);
        throw error;
      }
    }

    async function* stream(given: unknown, context: CallContext<Actor>): AsyncIterable<unknown> {
      const record = recorderFor(method, context);
      let first = given;
      let timer: NodeJS.Timeout | undefined;
      let ending: CallEnding = { outcome: 'Cancelled' };
      function onFirst(request: unknown): void {
        first = request;
        timer = setTimeout(record, LONG_STREAM_MS, { outcome: 'Started' }, request);
      }
      const isDuplex = method.methodKind === 'bidi_streaming';
      if (!isDuplex) onFirst(given);
      const input = isDuplex ? tap(given as AsyncIterable<unknown>, onFirst) : given;
      try {
        yield* handle(input, context) as AsyncIterable<unknown>;
        if (!context.signal.aborted) ending = { outcome: 'Ok' };
      } catch (error) {
        if (!context.signal.aborted) ending = failureSummary(error);
        throw error;
      } finally {
        clearTimeout(timer);
        record(ending, first);
      }
    }

    return method.methodKind === 'unary' ? unary : stream;
  }

  function authenticator<Actor>(check: (token: string) => Promise<Actor>): Authenticate<Actor> {
    return (token, call) =>
      check(token).catch(async (error) => {
        const failure = failureSummary(error);
        if (!call || !isRefusal(failure.outcome)) throw error;
        // A token that is valid, but not for this service, still says who tried.
        const actor =
          failure.outcome === 'PermissionDenied' ? await authenticate(token).catch(() => undefined) : undefined;
        audit.record({ atMs: Date.now(), actor, source: call.peer, action: actionOf(call.method), ...failure });
        throw error;
      });
  }

  return { handler, authenticator };
}
