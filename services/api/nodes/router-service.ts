import { FeedService } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { CertificateService, RouterService } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { BerthError, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { keyOf } from '../../../libs/model/resources/metadata.ts';
import { ROUTES } from '../../../libs/model/routes/route-table.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { access } from '../auth/access.ts';
import { deny } from '../auth/credentials.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { announceRouter } from './outside-routers.ts';

/** Serves routers, on their node's token, the routes feed and the certificates that Ingresses name. */
export function serveRouters({ server, store, channelTo }: Api): void {
  const controller = createClient(FeedService, channelTo('controller'));

  const feedNeeds: Needs<typeof FeedService> = { sync: access('get', 'routes') };
  server.add(FeedService, feedNeeds, {
    sync(request, { signal }) {
      if (request.feed !== ROUTES) deny(`only the ${ROUTES} feed is served here`);
      return controller.sync(request, { signal });
    },
  });

  const routerNeeds: Needs<typeof RouterService> = { announceRouter: access('create', 'routers') };
  server.add(RouterService, routerNeeds, { announceRouter: (request, call) => announceRouter(store, request, call) });

  const certificateNeeds: Needs<typeof CertificateService> = {
    getCertificate: ({ namespace, ingress }) => access('get', 'ingresses/certificate', { namespace, name: ingress }),
  };
  server.add(CertificateService, certificateNeeds, {
    async getCertificate({ namespace, ingress, secret }) {
      const named = await store.getObject(kinds.Ingress, keyOf({ namespace, name: ingress }));
      if (!named?.spec?.tls.some(({ secretName }) => secretName === secret)) {
        deny('the Ingress does not name that Secret under tls');
      }
      const found = await store.getObject(kinds.Secret, keyOf({ namespace, name: secret }));
      if (found === undefined) throw new BerthError('NotFound', 'it does not exist');
      const { 'tls.crt': certificate, 'tls.key': key } = found.data;
      if (!certificate?.length || !key?.length) refuse('it lacks tls.crt or tls.key');
      return { certificate, key };
    },
  });
}
