import type { DescMethod } from '@bufbuild/protobuf';
import { createScope, sleep } from '../../../libs/basics/async/wait.ts';
import { hasCode } from '../../../libs/basics/errors/berth-error.ts';
import type { Authenticate, CallContext, RpcServer } from '../../../libs/transport/rpc/server.ts';
import { auditServer } from '../audit/calls.ts';
import type { Api } from '../context.ts';
import { splitFirst } from '../streams/split-first.ts';
import { type Need, tenantCalls } from './call-table.ts';
import { type Caller, deny, type Gates, isTenantToken } from './credentials.ts';
import { authorize, requireInToken } from './tenant-access.ts';

interface GuardOptions extends Pick<Api, 'store' | 'audit'> {
  readonly gates: Gates;
  /** How often an open stream's token and roles are checked again. */
  readonly recheckMs: number;
}

/** A caller, with the means to learn later whether it still is one. */
interface Pass {
  readonly caller: unknown;
  readonly tenant?: Caller;
  renew(): unknown;
}

type Handler = (request: unknown, context: CallContext<unknown>) => unknown;

async function satisfy(options: GuardOptions, tenant: Caller | undefined, needs: readonly Need[]): Promise<void> {
  if (tenant?.scope === undefined) return;
  for (const { role, namespace, wholeTenant } of new Map(needs.map((need) => [JSON.stringify(need), need])).values()) {
    if (namespace === undefined) requireInToken(tenant.scope, role);
    else await authorize(options, tenant, namespace, role);
    if (wholeTenant && tenant.scope.namespaces.length > 0) deny('this needs a token for all of the tenant');
  }
}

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

function guardMethod(options: GuardOptions, method: DescMethod, handler: Handler) {
  /** Resolves to the request to pass on, and what it needs. */
  async function admit(request: unknown, { tenant }: Pass): Promise<[unknown, readonly Need[]]> {
    if (tenant === undefined) return [request, []];
    const rule = tenantCalls.get(method) ?? deny("this call needs an administrator's token");
    const [first, whole] =
      method.methodKind === 'bidi_streaming' ? await peek(request as AsyncIterable<unknown>) : [request, request];
    const needs = rule(first as never);
    await satisfy(options, tenant, needs);
    return [whole, needs];
  }

  async function unary(request: unknown, { caller: pass, ...call }: CallContext<Pass>): Promise<unknown> {
    await admit(request, pass);
    return handler(request, { ...call, caller: pass.caller });
  }

  async function* stream(given: unknown, { caller: pass, signal, peer }: CallContext<Pass>): AsyncIterable<unknown> {
    const [request, needs] = await admit(given, pass);
    const open = createScope(signal);
    let withdrawal: unknown;

    async function keepChecking(): Promise<void> {
      while (withdrawal === undefined) {
        await sleep(options.recheckMs, open.signal);
        if (open.signal.aborted) return;
        try {
          await pass.renew();
          await satisfy(options, pass.tenant, needs);
        } catch (error) {
          // A store that is out of reach for a moment has revoked nothing.
          if (hasCode(error, 'Unauthenticated', 'PermissionDenied')) withdrawal = error;
        }
      }
      open.abort('withdrawn');
    }

    void keepChecking();
    try {
      yield* handler(request, { caller: pass.caller, peer, signal: open.signal }) as AsyncIterable<unknown>;
    } catch (error) {
      throw withdrawal ?? error;
    } finally {
      open.abort('over');
    }
    if (withdrawal) throw withdrawal;
  }

  return method.methodKind === 'unary' ? unary : stream;
}

/**
 * The only way in for tenants. A service's own gate judges everyone else and admits no tenant, so a call that is added
 * without a row in the table is closed to them.
 */
export function guardServer(server: RpcServer, options: GuardOptions): RpcServer {
  const audited = auditServer(server, options);

  function passFor(gate: Authenticate<unknown>): Authenticate<Pass> {
    return async (token) => {
      if (!isTenantToken(token)) return { caller: await gate(token), renew: () => gate(token) };
      const tenant = await options.gates.identify(token);
      return { caller: tenant, tenant, renew: () => options.gates.identify(token) };
    };
  }

  return {
    ...server,
    add(service, gate, handlers) {
      const byName = handlers as Readonly<Record<string, Handler>>;
      audited.add(service, passFor(gate), (method) =>
        guardMethod(options, method, byName[method.localName] as Handler),
      );
    },
  };
}
