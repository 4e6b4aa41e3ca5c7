import assert from 'node:assert';
import { Client, credentials } from '@grpc/grpc-js';
import { service as healthService } from 'grpc-health-check';

/** Calls the standard gRPC health service, and fails unless it answers SERVING. */
export async function checkHealth(address: string, service: string, signal: AbortSignal): Promise<void> {
  assert(healthService.Check, 'the health service has a Check method');
  const { path, requestSerialize, responseDeserialize } = healthService.Check;
  // A shared pool would carry one probe's back-off into the next.
  const options = { 'grpc.use_local_subchannel_pool': 1, 'grpc.enable_http_proxy': 0 };
  const client = new Client(address, credentials.createInsecure(), options);
  try {
    const answer = await new Promise<{ status?: unknown } | undefined>((resolve, reject) => {
      const call = client.makeUnaryRequest(path, requestSerialize, responseDeserialize, { service }, (error, reply) =>
        error ? reject(error) : resolve(reply),
      );
      signal.addEventListener('abort', () => call.cancel(), { once: true });
    });
    if (answer?.status !== 'SERVING') throw new Error(`gRPC health is ${answer?.status}`);
  } finally {
    client.close();
  }
}
