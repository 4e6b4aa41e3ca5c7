import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { AppService } from '../../gen/berth/v1/app_service_pb.ts';
import { findCluster } from '../../libs/client/berth/find-cluster.ts';
import { allKinds, kinds } from '../../libs/model/resources/kinds.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { fingerprintOf } from '../../libs/transport/trust/pinning.ts';
import { type Checkout, serverSaying, startCheckout } from '../support/apps.ts';
import { environmentFor, runBerth, useCluster } from '../support/cluster.ts';
import { expectRun } from '../support/outcomes.ts';

const cluster = useCluster({ env: { BERTH_STOP_DELAY: '0' } });
const PASSWORD = 'hunter2-hunter2';

const MANIFEST = `
apiVersion: v1
kind: Secret
metadata: { name: db }
stringData: { password: ${PASSWORD} }
---
apiVersion: v1
kind: Pod
metadata: { name: web }
spec:
  containers:
    - name: main
      command: [sh, -c, "echo serving; exec sleep 600"]
      envFrom: [{ secretRef: { name: db } }]
---
apiVersion: v1
kind: Pod
metadata: { name: huge }
spec:
  containers: [{ name: main, command: ["true"], resources: { requests: { cpu: "4000" } } }]
`;

const OPERATION = `
apiVersion: berth/v1
kind: Operation
metadata: { name: rotate, annotations: { copy: ${PASSWORD} } }
spec:
  nodeSelector: {}
  input: ${PASSWORD}
  backoffLimit: 0
  steps:
    - { name: print, commands: [{ exec: [echo, ${PASSWORD}] }, { script: "echo ${PASSWORD} >&2" }] }
    - { name: fail, commands: [{ exec: [${PASSWORD}] }] }
`;

let admin: Checkout;
/** Bob's own machine, which has only the context that he logged in to. */
let viewer: Checkout;
let token: string;

beforeAll(async () => {
  admin = await startCheckout(cluster());
  await cluster().apply(MANIFEST);
  await cluster().apply(OPERATION);
  await expectRun(admin.berth('app', 'create', 'shop'), 0);
  await expectRun(admin.berth('config', 'set', `KEY=${PASSWORD}`), 0);
  await expectRun(admin.push({ 'package.json': '{}', Procfile: 'web: node a.cjs', 'a.cjs': serverSaying('v1') }), 0);
  await expectRun(admin.berth('operation', 'watch', 'rotate'), 1, PASSWORD);

  token = (await expectRun(admin.berth('token', 'create', 'bob', '--viewer'), 0)).stdout.trim();
  const { address, ca = '' } = await findCluster({ home: cluster().home });
  const env = environmentFor(join(cluster().home, 'bob'));
  const { stdout } = await runBerth(env, ['login', address, '--ca', fingerprintOf(ca)], token);
  expect(stdout).toContain('as bob, a viewer.');
  viewer = await startCheckout({ home: cluster().home, env });
});

test('a viewer looks at everything, and is shown no secret', async () => {
  const readable = allKinds.filter((kind) => kind !== kinds.Secret).map(({ collection }) => collection);
  const shown: string[] = [];
  for (const [command, code, text] of [
    [`get ${readable} -A -o yaml`, 0, 'name: rotate'],
    ['describe operation rotate', 0, 'rotate'],
    ['describe pod web', 0, 'Running'],
    ['logs web', 0, 'serving'],
    ['events', 0, 'web'],
    ['top nodes', 0, 'CPU'],
    ['why huge', 0, 'too little cpu'],
    ['rollout status deployment/shop-web', 0, 'shop-web'],
    ['releases -a shop', 0, 'v1'],
    ['node drain node-1 --dry-run --force', undefined, 'web'],
    ['operation watch rotate', 1, '(hidden)'],
    ['doctor', undefined, /bob, a viewer[\s\S]*takes writes/],
    ['token whoami', 0, /bob +<viewer> +<all> +view/],
  ] as const) {
    const ran = await viewer.berth(...command.split(' '));
    expect(ran, command).toMatchObject({ code: code ?? ran.code });
    expect(ran.output, command).toMatch(text);
    expect(ran.output, command).not.toContain('a viewer may not');
    shown.push(ran.output);
  }
  const values = (await cluster().client.list(kinds.Secret)).flatMap(({ data }) => Object.values(data));
  for (const value of values.map((each) => Buffer.from(each)).filter(({ length }) => length > 0)) {
    for (const form of ['utf8', 'base64'] as const) expect(shown.join()).not.toContain(value.toString(form));
  }
});

test('a viewer is refused each way to a Secret or to a change, and the audit log says so', async () => {
  await writeFile(join(viewer.folder, 'all.yaml'), MANIFEST);
  for (const command of [
    'get secret db',
    'config -a shop',
    'exec web -- env',
    'operation logs rotate',
    'backup all.backup',
    'plan -f all.yaml',
    'apply -f all.yaml',
    'delete pod web',
    'app deploy -a shop',
    'token create eve --admin',
  ]) {
    await expectRun(viewer.berth(...command.split(' ')), 1, /a viewer may not .*; ask an administrator/);
  }
  await expectRun(admin.berth('audit', '--subject', 'bob'), 0, /bob +viewer .* PermissionDenied +Secret\/default\/db/);
});

test("a viewer can neither push an app's code nor fetch it", async () => {
  const { gitUrl } = await createClient(AppService, cluster().client.channel).locateApp({ app: 'shop' });
  const remote = gitUrl.replace('//', `//git:${encodeURIComponent(token)}@`);
  await viewer.commit({ Procfile: 'web: true' });
  await expectRun(viewer.git('push', '--force', remote, 'main'), 128, 'a viewer may not create apps/source');
  await expectRun(viewer.git('fetch', remote), 128, 'a viewer may not get apps/source');
});

test('an administrator lists and revokes a viewer, and cannot mix it with another kind of token', async () => {
  await expectRun(admin.berth('token', 'create', 'eve', '--viewer', '--admin'), 2, 'cannot be used with');
  await expectRun(admin.berth('token', 'list'), 0, /viewer\/\w+ +bob +<viewer>/);
  await expectRun(admin.berth('token', 'revoke', token), 0);
  await expectRun(viewer.berth('get', 'pods'), 1, 'revoked');
});
