import type { DescService } from '@bufbuild/protobuf';
import { type BerthClient, connect } from '../../libs/client/berth/client.ts';
import { type Client, createClient } from '../../libs/transport/rpc/client.ts';

/** Connects to the cluster, runs `work`, and closes the connection. */
export async function withClient<Result>(
  work: (client: BerthClient) => Promise<Result>,
  { cluster }: { cluster?: string } = {},
): Promise<Result> {
  const client = await connect({ cluster });
  try {
    return await work(client);
  } finally {
    client.close();
  }
}

/** As `withClient`, for a command that calls one gRPC service. */
export function withService<Service extends DescService, Result>(
  service: Service,
  work: (client: Client<Service>) => Promise<Result>,
): Promise<Result> {
  return withClient(({ channel }) => work(createClient(service, channel)));
}
