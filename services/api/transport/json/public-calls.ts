import type { DescMethod } from '@bufbuild/protobuf';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../../libs/basics/text/wording.ts';
import type { Authenticate, CallContext, RpcServer } from '../../../../libs/transport/rpc/server.ts';

const PUBLIC_PACKAGE = 'berth.v1.';

/** A method exactly as gRPC serves it. */
export interface PublicCall {
  readonly method: DescMethod;
  readonly authenticate: Authenticate<unknown>;
  handle(request: unknown, context: CallContext<unknown>): unknown;
}

export interface PublicCalls {
  /** Remembers each public service that is added. The guard wraps this server, so it covers JSON as it does gRPC. */
  readonly server: RpcServer;
  /** By "berth.v1.Service/Method". Throws if there is none, or if HTTP cannot carry it. */
  find(name: string): PublicCall;
}

export function collectPublicCalls(server: RpcServer): PublicCalls {
  const calls = new Map<string, PublicCall>();
  return {
    server: {
      ...server,
      add(service, authenticate, handlers) {
        server.add(service, authenticate, handlers);
        if (!service.typeName.startsWith(PUBLIC_PACKAGE)) return;
        for (const method of service.methods) {
          const handle = (handlers as Readonly<Record<string, unknown>>)[method.localName] as PublicCall['handle'];
          calls.set(`${service.typeName}/${method.name}`, { method, authenticate, handle });
        }
      },
    },
    find(name) {
      const call = calls.get(name);
      if (call === undefined) throw new BerthError('NotFound', `the API has no method ${quote(name)}`);
      if (['unary', 'server_streaming'].includes(call.method.methodKind)) return call;
      throw new BerthError('Unimplemented', `${name} takes a stream of requests, so it needs gRPC`);
    },
  };
}
