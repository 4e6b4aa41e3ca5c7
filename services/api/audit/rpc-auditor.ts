import type { DescMethod } from '@bufbuild/protobuf';
import { hasCode } from '../../../libs/basics/errors/berth-error.ts';
import type { Authenticate, CallContext } from '../../../libs/transport/rpc/server.ts';
import type { Authenticator } from '../auth/authenticator.ts';
import { type Actor, type AuditLog, failureOf, isRefusal, type Remark } from './audit-log.ts';
import { type CallRemark, createRemarks } from './policy.ts';
import { createRepeatFilter } from './repeats.ts';

/** A stream that is still open after this long gets an entry at once, and another when it ends. */
const LASTING_MS = 1_000;

type Handler<Caller> = (request: unknown, context: CallContext<Caller>) => unknown;
type Ending = Remark & { readonly outcome: string };

export interface AuditOptions {
  readonly audit: AuditLog;
  readonly authenticate: Authenticator;
}

const actionOf = (method: DescMethod): string => `${method.parent.name}.${method.name}`;

/** The same stream, which shows its first message to `onFirst` on the way. */
async function* tap(requests: AsyncIterable<unknown>, onFirst: (request: unknown) => void): AsyncIterable<unknown> {
  let isFirst = true;
  for await (const request of requests) {
    if (isFirst) onFirst(request);
    isFirst = false;
    yield request;
  }
}

/** Wraps authenticators and handlers, so that their calls and refusals are recorded. */
export function createCallAuditor({ audit, authenticate }: AuditOptions) {
  const remarks = createRemarks();
  const isRepeat = createRepeatFilter();

  function describe(method: DescMethod, request: unknown, response: unknown): CallRemark {
    try {
      return remarks.get(method)?.(request as never, response as never) ?? {};
    } catch {
      // The request is malformed or never came, which its handler has dealt with.
      return {};
    }
  }

  function begin(method: DescMethod, { caller, peer }: CallContext<Actor>) {
    const common = { atMs: Date.now(), actor: caller, source: peer };
    return (ending: Ending, request: unknown, response?: unknown): void => {
      const { routine, polled, objects, detail, outcome = ending.outcome } = describe(method, request, response);
      const key = (): string => JSON.stringify([caller.tokenId, peer, method.name, objects, detail, outcome]);
      if (!isRefusal(outcome) && (routine || (polled && isRepeat(key())))) return;
      const details = [detail, ending.detail].filter(Boolean).join('; ');
      audit.record({ ...common, action: actionOf(method), objects, detail: details, outcome });
    };
  }

  function audited<Pass extends Actor>(method: DescMethod, handler: Handler<Pass>): Handler<Pass> {
    async function unary(request: unknown, context: CallContext<Pass>): Promise<unknown> {
      const record = begin(method, context);
      try {
        const response = await handler(request, context);
        record({ outcome: 'Ok' }, request, response);
        return response;
      } catch (error) {
        record(failureOf(error), request);
        throw error;
      }
    }

    async function* stream(given: unknown, context: CallContext<Pass>): AsyncIterable<unknown> {
      const record = begin(method, context);
      let first = given;
      let lasting: NodeJS.Timeout | undefined;
      let ending: Ending = { outcome: 'Cancelled' };
      function opened(request: unknown): void {
        first = request;
        lasting = setTimeout(record, LASTING_MS, { outcome: 'Started' }, request);
      }
      const isDuplex = method.methodKind === 'bidi_streaming';
      if (!isDuplex) opened(given);
      try {
        yield* handler(
          isDuplex ? tap(given as AsyncIterable<unknown>, opened) : given,
          context,
        ) as AsyncIterable<unknown>;
        if (!context.signal.aborted) ending = { outcome: 'Ok' };
      } catch (error) {
        if (!context.signal.aborted) ending = failureOf(error);
        throw error;
      } finally {
        clearTimeout(lasting);
        record(ending, first);
      }
    }

    return method.methodKind === 'unary' ? unary : stream;
  }

  function auditedGate<Pass>(gate: Authenticate<Pass>): Authenticate<Pass> {
    return async (token, call) => {
      try {
        return await gate(token, call);
      } catch (error) {
        if (call && hasCode(error, 'Unauthenticated', 'PermissionDenied')) {
          // A token that is good, but not for this call, still says who tried.
          const actor = hasCode(error, 'PermissionDenied')
            ? await authenticate(token).catch(() => undefined)
            : undefined;
          audit.record({
            atMs: Date.now(),
            actor,
            source: call.peer,
            action: actionOf(call.method),
            ...failureOf(error),
          });
        }
        throw error;
      }
    };
  }

  return { handler: audited, authenticator: auditedGate };
}
