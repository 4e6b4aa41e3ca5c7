import { execFileSync } from 'node:child_process';
import { symlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { protoPath } from 'grpc-health-check';
import { expect, test } from 'vitest';
import { findCluster } from '../../../libs/client/berth/find-cluster.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { useCluster } from '../../support/cluster.ts';
import { BERTH } from '../../support/deployments.ts';
import { projectRoot } from '../../support/programs.ts';
import { temporaryFolder } from '../../support/services.ts';

const cluster = useCluster();

async function grpcurl(verb: string, request?: object, ...flags: string[]): Promise<string> {
  const { address, token } = await findCluster({ home: cluster().home });
  const body = request ? ['-d', JSON.stringify(request)] : [];
  return execFileSync(
    'grpcurl',
    ['-plaintext', '-H', `authorization: Bearer ${token}`, ...body, ...flags, address, verb],
    {
      encoding: 'utf8',
    },
  );
}

test('reflection lists the public services and no internal one, and each can be described', async () => {
  const services = (await grpcurl('list')).trim().split('\n');
  expect(services).toEqual(expect.arrayContaining(['berth.v1.ResourceService', 'berth.v1.LeaseService']));
  expect(services.filter((name) => name.includes('internal'))).toEqual([]);
  expect(await grpcurl('describe')).toContain('rpc Apply');
});

test('the standard health service answers', async () => {
  const definition = ['-import-path', dirname(protoPath), '-proto', basename(protoPath)];
  expect(JSON.parse(await grpcurl('grpc.health.v1.Health/Check', {}, ...definition))).toEqual({ status: 'SERVING' });
});

test("an object is applied and read back under Kubernetes' field names", async () => {
  const service = { metadata: { name: 'db' }, spec: { clusterIP: 'None', ports: [{ port: 5432 }] } };
  expect(await grpcurl('berth.v1.ResourceService/Apply', { resources: [{ service }] })).toContain(
    'APPLY_OUTCOME_CREATED',
  );
  const got = await grpcurl('berth.v1.ResourceService/Get', { name: { kind: 'Service', name: 'db' } });
  expect(JSON.parse(got)).toMatchObject({ resource: { service } });
});

test('the example script runs a pod, prints its output and deletes it', async () => {
  const output = execFileSync(join(projectRoot, 'examples/grpcurl.sh'), { env: cluster().env, encoding: 'utf8' });
  expect(output).toMatch(/APPLY_OUTCOME_CREATED.*^Hello from a pod$.*"deleted"/ms);
  await expect.poll(() => cluster().client.get(kinds.Pod, 'greeter')).toBeUndefined();
});

/** Each prints what its shell offers for the words in $LINE. Zsh's `compadd` works only inside the line editor. */
const TAB = {
  bash: `source <(berth completion bash); COMP_WORDS=($LINE); COMP_CWORD=$((\${#COMP_WORDS[@]} - 1)); _berth
    printf '%s\\n' "\${COMPREPLY[@]}"`,
  zsh: `autoload compinit; compinit -uD; source <(berth completion zsh); compadd() { print -l \${(P)2} }
    words=(\${=LINE}); CURRENT=$#words; $_comps[berth]`,
  fish: 'berth completion fish | source; complete -C "$LINE"',
};

test.each(Object.entries(TAB))("%s completes a node's name", async (shell, script) => {
  const folder = await temporaryFolder();
  await symlink(BERTH, join(folder, 'berth'));
  const env = { ...cluster().env, HOME: folder, PATH: `${folder}:${process.env.PATH}`, LINE: 'berth node cordon no' };
  // Completion gives up on a server that takes seconds to answer.
  await expect.poll(() => execFileSync(shell, ['-c', script], { env, encoding: 'utf8' })).toBe('node-1\n');
});
