import type { SecureContext } from 'node:tls';
import { messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { type Listener, listen } from '../../../libs/basics/net/listeners.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import type { RouteTable } from '../../../libs/model/routes/route-table.ts';
import { type Certificates, tlsOf } from './certificates.ts';
import { type HttpProxyOptions, proxyHttp, SERVER_OPTIONS } from './http-proxy.ts';

/** The HTTPS port, which is open only while some Ingress has TLS. */
interface HttpsListener {
  /** Returns what went wrong. */
  reconcile(signal: AbortSignal): Promise<string[]>;
  port(): number | undefined;
  stopListening(): void;
  close(): void;
}

interface HttpsListenerOptions {
  readonly table: RouteTable;
  readonly certificates: Certificates;
  readonly proxy: HttpProxyOptions;
  readonly hosts: readonly string[];
  readonly port: number;
  readonly log: Logger;
  onOpen(port: number): Promise<void>;
}

export function createHttpsListener(options: HttpsListenerOptions): HttpsListener {
  const { table, certificates, proxy, hosts, port, log, onOpen } = options;
  let listener: Listener | undefined;

  /** Without a certificate the handshake fails, which is better than showing another host's. */
  function SNICallback(host: string, answer: (error: null, context?: SecureContext) => void): void {
    answer(null, certificates.contextFor(host.toLowerCase()));
  }

  async function open(): Promise<void> {
    const { createServer } = await import('node:https');
    listener = await listen(() => proxyHttp(createServer({ ...SERVER_OPTIONS, SNICallback }), proxy), hosts, port);
    log.info({ port: listener.port }, 'serving HTTPS');
    await onOpen(listener.port);
  }

  function close(): void {
    listener?.close();
    listener = undefined;
  }

  return {
    async reconcile(signal) {
      const secured = [...table.ingresses.values()].filter(({ spec }) => tlsOf(spec).length > 0);
      const problems: string[] = [];
      // The certificates are fetched meanwhile, so that a slow api cannot keep the saved ones from being served.
      const fetching = certificates.reconcile(secured, signal);
      if (secured.length === 0) close();
      else if (listener === undefined) await open().catch((error) => problems.push(`HTTPS: ${messageOf(error)}`));
      return [...problems, ...(await fetching)];
    },
    port: () => listener?.port,
    stopListening: () => listener?.stopListening(),
    close,
  };
}
