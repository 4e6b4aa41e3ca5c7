import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { isExpired, withOutsideRouters } from '../../../libs/model/routes/outside-routers.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';

const PERIOD_MS = 600_000;

/** Takes routers that have gone off the Network's list, so that nodes stop publishing ports to their addresses. */
export function expireOutsideRouters(term: Term, context: ControllerContext): void {
  term.addWorkerLoop('outside routers', PERIOD_MS, async () => {
    const network = context.informer(kinds.Network).items.get(NETWORK_NAME);
    const listed = network?.status?.outsideRouters ?? [];
    const kept = listed.filter((router) => !isExpired(router, Date.now()));
    if (network && kept.length < listed.length) await context.commit([[putObject(withOutsideRouters(network, kept))]]);
  });
}
