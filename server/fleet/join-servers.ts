import { join } from 'node:path';
import { ServerJoinService } from '../../gen/berth/internal/v1/servers_pb.ts';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { packageVersion } from '../../libs/basics/process/version.ts';
import { createChannel } from '../../libs/transport/rpc/channel.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { type ServerInfo, serverInfoOf } from '../../libs/transport/service/servers.ts';
import { parseJoinToken } from '../../libs/transport/trust/join-token.ts';
import { parseKeys } from '../../libs/transport/trust/keys.ts';
import { fetchAuthority, fingerprintOf } from '../../libs/transport/trust/pinning.ts';

async function checkSameCluster(home: string, fingerprint: string): Promise<void> {
  const path = homeFiles.keys(home);
  const saved = await readIfPresent(path);
  if (!saved || fingerprintOf(parseKeys(saved.toString(), path).authority.certificate) === fingerprint) return;
  refuse(`${home} belongs to another cluster; use another BERTH_HOME`);
}

/** Spends the token, saves the cluster's keys in the home folder, and returns the other servers. */
export async function joinServers(joinToken: string, server: ServerInfo, home: string): Promise<ServerInfo[]> {
  const { addresses: address, fingerprint, bearer: token } = parseJoinToken(joinToken);
  await checkSameCluster(home, fingerprint);
  const channel = createChannel({ address, token, ca: await fetchAuthority(address, fingerprint) });
  try {
    const { keys, clusterId, peers } = await createClient(ServerJoinService, channel)
      .joinServer({ server: { ...server, version: packageVersion() } })
      .catch((cause: BerthError) => {
        throw new BerthError(cause.code, `${server.name} cannot join: ${cause.message}`, { cause });
      });
    await writePrivateFile(homeFiles.keys(home), `${keys}\n`);
    await writePrivateFile(join(home, 'cluster.id'), `${clusterId}\n`);
    return peers.map(serverInfoOf);
  } finally {
    channel.close();
  }
}
