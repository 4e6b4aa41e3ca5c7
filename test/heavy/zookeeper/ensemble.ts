import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { vi } from 'vitest';
import { issueCertificate } from '../../../libs/transport/trust/authority.ts';
import { accessFor } from '../../../services/storage/backends/access.ts';
import { openSession } from '../../../services/storage/backends/zookeeper/session.ts';
import { freePort } from '../../support/ports.ts';
import { type Started, startProcess } from '../../support/processes.ts';
import { testKeys } from '../../support/services.ts';

const JARS = ['zookeeper', 'netty-codec', 'netty-resolver', 'netty-transport-native-unix-common', 'slf4j-simple'].map(
  (name) => `/usr/share/java/${name}.jar`,
);
const JVM = [
  '-Xmx512m',
  '-XX:+UseSerialGC',
  '-XX:TieredStopAtLevel=1',
  '-XX:-UsePerfData',
  '-Dorg.slf4j.simpleLogger.defaultLogLevel=warn',
  '-Dorg.slf4j.simpleLogger.log.org.apache.zookeeper.server.quorum.QuorumPeer=info',
  '-cp',
  JARS.join(':'),
];

export interface Member {
  readonly address: string;
  /** Wants a certificate of the test keys' authority. */
  readonly secureAddress: string;
  readonly process: Started;
}

export const leads = ({ process }: Member): boolean =>
  process
    .output()
    .match(/Peer state changed: \w+/g)
    ?.at(-1)
    ?.endsWith('leading') ?? false;

/** Real servers on loopback, with ZooKeeper's default limits. */
export async function startEnsemble(size: number): Promise<{ members: Member[]; close(): Promise<void> }> {
  const folder = await mkdtemp(join(tmpdir(), 'berth-zookeeper-'));
  const { authority } = await testKeys;
  const pair = await issueCertificate(authority, { commonName: 'zk', names: ['127.0.0.1'], lifetimeMs: 86_400_000 });
  await writeFile(join(folder, 'own.pem'), pair.key + pair.certificate);
  await writeFile(join(folder, 'ca.pem'), authority.certificate);
  const peers: string[] = [];
  for (let id = 1; id <= size; id++) peers.push(`server.${id}=127.0.0.1:${await freePort()}:${await freePort()}`);

  async function startMember(id: number): Promise<Member> {
    const [port, securePort, data] = [await freePort(), await freePort(), join(folder, `${id}`)];
    const config = [
      ...(size > 1 ? peers : []),
      `dataDir=${data}`,
      'tickTime=500',
      'initLimit=40',
      'syncLimit=20',
      'preAllocSize=1024',
      'admin.enableServer=false',
      'clientPortAddress=127.0.0.1',
      `clientPort=${port}`,
      ...(size > 1
        ? []
        : [
            'secureClientPortAddress=127.0.0.1',
            `secureClientPort=${securePort}`,
            'serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory',
            `ssl.keyStore.location=${folder}/own.pem`,
            `ssl.trustStore.location=${folder}/ca.pem`,
            'ssl.hostnameVerification=false',
          ]),
    ];
    await mkdir(data);
    await writeFile(join(data, 'myid'), `${id}`);
    await writeFile(join(data, 'zoo.cfg'), config.join('\n'));
    const main = 'org.apache.zookeeper.server.quorum.QuorumPeerMain';
    return {
      address: `127.0.0.1:${port}`,
      secureAddress: `127.0.0.1:${securePort}`,
      process: startProcess('java', [...JVM, main, join(data, 'zoo.cfg')]),
    };
  }

  const members = await Promise.all(peers.map((_, index) => startMember(index + 1)));
  async function close(): Promise<void> {
    await Promise.all(members.map(({ process }) => process.stop('SIGKILL')));
    await rm(folder, { recursive: true, force: true });
  }
  async function allServe(): Promise<void> {
    for (const { address, process } of members) {
      const session = await openSession(accessFor({ store: `zk://${address}` }, await testKeys), address).catch(
        (cause) => {
          throw new Error(
            `not serving:
${process.output()}`,
            { cause },
          );
        },
      );
      session.close();
    }
  }
  await vi.waitFor(allServe, { timeout: 110_000, interval: 200 }).catch(async (error) => {
    await close();
    throw error;
  });
  return { members, close };
}
