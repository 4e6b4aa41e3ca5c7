import { execFileSync } from 'node:child_process';
import { createHmac, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { packetLine } from '../../../services/api/platform/git/proc-receive-hook.ts';
import { serverSaying, startCheckout } from '../../support/apps.ts';
import { runBerth, startCluster } from '../../support/cluster.ts';

const TOKEN = 'ghp_private';

/** Stands in for GitHub: one private repository, served by the real git. */
async function startHub(folder: () => string): Promise<string> {
  const server = createServer(async (request, response) => {
    const login = Buffer.from(request.headers.authorization?.slice(6) ?? '', 'base64').toString();
    if (login !== `x-access-token:${TOKEN}` || !request.url?.startsWith('/acme/shop.git/'))
      return response.writeHead(404).end();
    const listing = request.method === 'GET';
    const args = ['upload-pack', '--stateless-rpc', ...(listing ? ['--advertise-refs'] : []), folder()];
    const output = execFileSync('git', args, { input: await buffer(request) });
    response.writeHead(200, {
      'content-type': `application/x-git-upload-pack-${listing ? 'advertisement' : 'result'}`,
    });
    response.write(listing ? `${packetLine('# service=git-upload-pack\n')}0000` : '');
    response.end(output);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

test('a signed push to a private repository deploys once, and nothing else does', async () => {
  const cluster = await startCluster({ env: { BERTH_GITHUB_URL: await startHub(() => here.folder) } });
  onTestFinished(cluster.close);
  const here = await startCheckout(cluster);
  await here.berth('app', 'create', 'shop');
  const linked = await runBerth(
    cluster.env,
    ['app', 'github', 'link', 'acme/shop', '-a', 'shop', '--token-stdin'],
    `${TOKEN}\n`,
  );
  const [, url, secret] = /URL: (\S+)\nSecret: +(\S+)/.exec(linked.stdout) ?? [];
  const after = await here.commit({ Procfile: 'web: node web.js', 'web.js': serverSaying('hooked') });

  async function deliver(changes = {}, key = secret): Promise<string> {
    const push = { ref: 'refs/heads/main', after, repository: { full_name: 'Acme/shop' }, pusher: { name: 'ann' } };
    const body = JSON.stringify({ ...push, ...changes });
    const signature = `sha256=${createHmac('sha256', key).update(body).digest('hex')}`;
    const headers = { 'x-github-event': 'push', 'x-github-delivery': randomUUID(), 'x-hub-signature-256': signature };
    const response = await fetch(url, { method: 'POST', body, headers });
    return `${response.status} ${await response.text()}`;
  }

  expect(await deliver({}, 'wrong')).toMatch(/^403 the signature/);
  expect(await deliver({ deleted: true, after: '0'.repeat(40) })).toMatch(/^200 .*deleted/);
  expect(await deliver({ ref: 'refs/heads/feature' })).toMatch(/^200 .*not the branch/);
  expect(await deliver({ after: 'main' })).toMatch(/^400 /);
  expect(await deliver({ after: '1'.repeat(40) })).toMatch(/^502 default\/shop: git fetch failed/);
  expect((await Promise.all([deliver(), deliver()])).join()).toContain('building v1');
  expect(await deliver()).toContain('delivered before');

  await expect.poll(async () => (await cluster.fetch('shop-default.localhost')).body).toContain('hooked');
  expect((await cluster.client.list(kinds.Release)).map(({ spec }) => spec?.author)).toEqual(['github:ann']);
  expect((await here.berth('get', 'apps,releases,pods,events', '-o', 'json')).output + cluster.output()).not.toContain(
    TOKEN,
  );
});
