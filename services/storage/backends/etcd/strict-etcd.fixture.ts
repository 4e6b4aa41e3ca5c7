import { once } from 'node:events';
import { connect, createServer } from 'node:http2';
import { closing } from '../../../../test/support/services.ts';

/** What etcd 3.5.28 and 3.6.9 keep for root. No package of either can be had, so a relay refuses these for them. */
const FOR_ROOT = /^\/etcdserverpb\.(KV\/Compact|Maintenance\/|Cluster\/)/;
const DENIAL = {
  ':status': 200,
  'content-type': 'application/grpc',
  'grpc-status': '7',
  'grpc-message': 'etcdserver: permission denied',
};

/** A real etcd, as one of those versions shows it to a user who is not root while `isStrict` is set. */
export async function behindStrictEtcd(url: string) {
  const etcd = connect(url.replace('etcd:', 'http:')).on('error', () => {});
  const server = createServer().on('stream', (near, headers) => {
    near.on('error', () => {});
    if (relay.isStrict && FOR_ROOT.test(headers[':path'])) return near.resume().respond(DENIAL, { endStream: true });
    const far = near.pipe(etcd.request(headers)).on('error', () => near.destroy());
    let trailers = {};
    far.on('trailers', (given) => {
      trailers = given;
    });
    far.on('response', (answer) => {
      const isWhole = 'grpc-status' in answer;
      if (near.destroyed) return;
      near.respond(answer, { endStream: isWhole, waitForTrailers: !isWhole });
      if (!isWhole) far.pipe(near).on('wantTrailers', () => near.sendTrailers(trailers));
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const relay = {
    url: `etcd://127.0.0.1:${server.address().port}`,
    isStrict: true,
    close() {
      etcd.destroy();
      server.close();
    },
  };
  return closing(relay);
}
