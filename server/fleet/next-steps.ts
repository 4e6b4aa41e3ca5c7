import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { readSecret } from '../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { createChannel } from '../../libs/transport/rpc/channel.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import type { ClusterKeys } from '../../libs/transport/trust/keys.ts';

const JOIN_LIFETIME_SECONDS = 3_600;

interface Options {
  readonly home: string;
  readonly address: string;
  readonly keys: ClusterKeys;
  readonly isNew: boolean;
  readonly isRestored: boolean;
  readonly alone: boolean;
}

async function createJoinToken({ home, address, keys }: Options): Promise<string> {
  const token = await readSecret(homeFiles.adminToken(home));
  const channel = createChannel({ address, token, ca: keys.authority.certificate });
  const access = { case: 'join', value: { uses: 1 } } as const;
  const created = await createClient(TokenService, channel)
    .createToken({ subject: 'nodes', access, lifetimeSeconds: JOIN_LIFETIME_SECONDS })
    .finally(() => channel.close());
  return created.token;
}

/** Only the first start prints a token, so that restarts do not fill a journal with live ones. */
export async function nextSteps(options: Options): Promise<string[]> {
  if (options.isRestored) return ['It stays paused: see "berth restore --status", then "berth restore --release".'];
  const joinLine = async (): Promise<string> => `  berth agent --join ${await createJoinToken(options)}`;
  return [
    ...(options.isNew ? ['To add a machine within the hour, run this on it:', await joinLine()] : []),
    `"berth token create --join" invites a node${options.alone ? '' : ', and "berth server token" a server'}.`,
  ];
}
