import type { HttpServer } from '../http/server.ts';
import type { JsonApi } from './calls.ts';

/** The public API as JSON. The code behind it is loaded on first use. */
export function addJsonRoutes(http: HttpServer, api: JsonApi): void {
  const load = () => import('./calls.ts');
  http.route('POST', /^\/(?<method>berth\.[\w.]+\/\w+)$/, async (exchange) => (await load()).serveCall(api, exchange));
  http.route('POST', /^\/calls$/, async (exchange) => (await load()).serveBundle(api, exchange));
}
