import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import http, { type RequestListener } from 'node:http';
import https from 'node:https';
import { createSecureContext, type SecureContextOptions } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import { BerthError, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import type { ValuesOf } from '../../../libs/basics/process/settings.ts';
import type { settings } from './settings.ts';

/** Longer than Go's clients keep an idle connection, so that none is closed under a request. */
const KEEP_ALIVE_MS = 120_000;
const RELOAD_MS = 2_000;

type Values = ValuesOf<typeof settings>;

async function readTls({ tlsCert, tlsKey, tlsClientCa }: Values): Promise<SecureContextOptions> {
  const files = [tlsCert, tlsKey, tlsClientCa].map((file) => (file ? readFile(file, 'utf8') : undefined));
  const [cert, key, ca] = await Promise.all(files);
  return { cert, key, ca };
}

/** Reloads certificate files that are renewed in place, as a mounted Secret's are. */
async function createSecureServer(values: Values, routes: RequestListener, log: Logger): Promise<https.Server> {
  let tls = await readTls(values);
  const server = https.createServer(
    { ...tls, requestCert: values.tlsClientCa !== '', rejectUnauthorized: false },
    routes,
  );
  async function reload(): Promise<void> {
    const found = await readTls(values);
    if (isDeepStrictEqual(found, tls)) return;
    // A key and a certificate that do not match must fail before the server has taken either.
    createSecureContext(found);
    server.setSecureContext(found);
    tls = found;
  }
  const check = () => reload().catch((err) => log.warn({ err }, 'keeping the certificate that was read before'));
  const timer = setInterval(check, RELOAD_MS).unref();
  return server.on('close', () => clearInterval(timer));
}

export async function listen(values: Values, { host, log }: { host: string; log: Logger }, routes: RequestListener) {
  const { tlsCert, port } = values;
  try {
    const server = tlsCert ? await createSecureServer(values, routes, log) : http.createServer(routes);
    server.keepAliveTimeout = KEEP_ALIVE_MS;
    await once(server.listen(port, host), 'listening');
    return server;
  } catch (cause) {
    throw new BerthError('FailedPrecondition', `cannot serve on port ${port}: ${messageOf(cause)}`, { cause });
  }
}
