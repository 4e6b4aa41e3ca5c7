import assert from 'node:assert';
import type { DescMethod, DescService, MessageShape } from '@bufbuild/protobuf';
import { createScope, sleep } from '../../../libs/basics/async/wait.ts';
import { hasCode } from '../../../libs/basics/errors/berth-error.ts';
import type { CallContext, Handlers, RpcServer } from '../../../libs/transport/rpc/server.ts';
import { type AuditorOptions, createCallAuditor } from '../audit/rpc-auditor.ts';
import { splitFirst } from '../streams/split-first.ts';
import type { ResourceAccess } from './access.ts';
import type { Authenticator } from './authenticator.ts';
import type { Authorizer } from './authorizer.ts';
import { type Caller, deny } from './credentials.ts';
import { mayDoAnything } from './roles.ts';

/**
 * What a caller must be allowed before a method runs. A function is given the request, or the first of a stream.
 *
 * "checkedInside" is for a handler that calls `authorize` itself, as the resource core does. If it answers without having
 * done so, the call fails. "anyUser" is for calls about the caller's own token.
 */
type Need<Request> =
  ResourceAccess | ((request: Request) => ResourceAccess | ResourceAccess[]) | 'checkedInside' | 'anyUser';

export type Needs<Service extends DescService> = {
  readonly [Name in keyof Service['method']]: Need<MessageShape<Service['method'][Name]['input']>>;
};

/** Authenticates, authorizes and audits every call. No method can be added without saying what it needs. */
export interface GuardedServer {
  add<Service extends DescService>(service: Service, needs: Needs<Service>, handlers: Handlers<Service, Caller>): void;
  /** For a service that takes another kind of token than the usual ones. */
  authenticatedBy(authenticate: Authenticator): GuardedServer;
}

interface GuardOptions extends Authorizer, AuditorOptions {
  /** How often an open stream's token and roles are checked again. */
  readonly recheckMs: number;
}

/** The caller of one call, with the means to learn later whether its token still holds. */
interface Authenticated extends Caller {
  readonly authorizations: NonNullable<Caller['authorizations']>;
  reauthenticate(): Promise<Caller>;
}

type Handler = (request: unknown, context: CallContext<Caller>) => unknown;

/** The first request of a stream, and the whole stream again. */
async function peek(requests: AsyncIterable<unknown>): Promise<[first: unknown, all: AsyncIterable<unknown>]> {
  const [first, rest] = await splitFirst(requests);
  if (first === undefined) deny('the call sent no request');
  async function* all(): AsyncIterable<unknown> {
    yield first;
    yield* rest;
  }
  return [first, all()];
}

/** Resolves to the refusal once the token, or a role that the call has used, is withdrawn; or to nothing at `signal`. */
async function withdrawalOf({ authorizeAll, recheckMs }: GuardOptions, caller: Authenticated, signal: AbortSignal) {
  for (await sleep(recheckMs, signal); !signal.aborted; await sleep(recheckMs, signal)) {
    try {
      await authorizeAll(await caller.reauthenticate(), caller.authorizations.flat());
    } catch (error) {
      // A store that is out of reach for a moment has revoked nothing.
      if (hasCode(error, 'Unauthenticated', 'PermissionDenied')) return error;
    }
  }
  return undefined;
}

function guardMethod(options: GuardOptions, method: DescMethod, need: Need<unknown>, handler: Handler) {
  /** Resolves to the request to pass on. */
  async function authorizeCall(request: unknown, caller: Caller): Promise<unknown> {
    if (typeof need === 'string' || mayDoAnything(caller)) return request;
    const readsStream = typeof need === 'function' && method.methodKind === 'bidi_streaming';
    const [first, whole] = readsStream ? await peek(request as AsyncIterable<unknown>) : [request, request];
    await options.authorizeAll(caller, [typeof need === 'function' ? need(first) : need].flat());
    return whole;
  }

  function checked(response: unknown, { authorizations }: Authenticated): unknown {
    assert(need !== 'checkedInside' || authorizations.length > 0, `${method.name} answered without authorizing`);
    return response;
  }

  async function unary(request: unknown, context: CallContext<Authenticated>): Promise<unknown> {
    return checked(await handler(await authorizeCall(request, context.caller), context), context.caller);
  }

  async function* stream(given: unknown, { caller, signal, peer }: CallContext<Authenticated>): AsyncIterable<unknown> {
    const request = await authorizeCall(given, caller);
    const open = createScope(signal);
    let withdrawal: unknown;
    void withdrawalOf(options, caller, open.signal).then((refusal) => {
      withdrawal = refusal;
      open.abort('withdrawn');
    });
    try {
      const responses = handler(request, { caller, peer, signal: open.signal }) as AsyncIterable<unknown>;
      for await (const response of responses) yield checked(response, caller);
    } catch (error) {
      throw withdrawal ?? error;
    } finally {
      open.abort('over');
    }
    if (withdrawal) throw withdrawal;
  }

  return method.methodKind === 'unary' ? unary : stream;
}

export function guardServer(server: RpcServer, options: GuardOptions): GuardedServer {
  const auditor = createCallAuditor(options);
  const serverFor = (authenticate: Authenticator): GuardedServer => ({
    authenticatedBy: serverFor,
    add(service, needs, handlers) {
      async function authenticateCall(token: string): Promise<Authenticated> {
        const caller = await authenticate(token);
        // A node may not use the public API, not even the calls that are open to any user.
        if (caller.role === 'node' && service.typeName.startsWith('berth.v1.'))
          deny("this call needs an administrator's token");
        return { ...caller, authorizations: [], reauthenticate: () => authenticate(token) };
      }

      const guarded = service.methods.map((method) => {
        const need = (needs as Record<string, Need<unknown>>)[method.localName];
        const handler = (handlers as Record<string, unknown>)[method.localName] as Handler;
        assert(need, `${service.name}.${method.name} does not say what it needs`);
        return [method.localName, auditor.handler(method, guardMethod(options, method, need, handler))];
      });
      server.add(service, auditor.authenticator(authenticateCall), Object.fromEntries(guarded));
    },
  });
  return serverFor(options.authenticate);
}
