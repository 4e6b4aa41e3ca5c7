import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { SessionService } from '../../../../gen/berth/v1/session_service_pb.ts';
import { readSecret } from '../../../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../../../libs/basics/process/home.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { startTenants } from '../../resources/tenancy/tenancy.fixture.ts';

/** The real api with two tenants, and its HTTP port. Calls are an administrator's unless they say otherwise. */
export async function startJsonApi() {
  const started = await startTenants();
  const { origin } = new URL((await createClient(SessionService, started.admin.channel).createSignInLink({})).url);
  const adminToken = await readSecret(homeFiles.adminToken(started.context.home));

  async function open(path: string, body: object | string = {}, { token = adminToken, ...headers } = {}) {
    const url = `${origin}/${/^[A-Z]/.test(path) ? 'berth.v1.' : ''}${path}`;
    const sent = request(url, {
      method: 'POST',
      agent: false,
      headers: { authorization: `Bearer ${token}`, ...headers },
    });
    onTestFinished(() => void sent.destroy());
    sent.on('error', () => {}).end(typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body));
    return (await once(sent, 'response'))[0] as IncomingMessage;
  }

  return {
    ...started,
    origin,
    adminToken,
    open,
    async call(...args: Parameters<typeof open>) {
      const response = await open(...args);
      return { status: response.statusCode, ...((await json(response)) as object) };
    },
    /** The list grows as lines arrive. */
    async stream(...args: Parameters<typeof open>) {
      const lines: object[] = [];
      const reader = createInterface({ input: await open(...args) }).on('error', () => {});
      reader.on('line', (line) => lines.push(JSON.parse(line)));
      return lines;
    },
  };
}
