// A container that is not on the pod network is reached at a host port, which its engine translates. The kernel translates a
// flow's destination only once, so Berth cannot translate a Service to such a port. It rewrites the first packet instead, and
// lets the engine's rules see that. Berth translates the flow after them, if none of them has.

import { EGRESS_CHAIN } from './names.ts';
import { clearMarks, ENGINE_MARK, hasMark, POD_LINKS, SERVICE_MARK, setMark } from './syntax.ts';
import type { Chain, Fragment } from './table.ts';

export const offerToEngines = (protocol: 'tcp' | 'udp', to: { address: string; port: number }): string =>
  `${protocol} dport set ${to.port} ip daddr set ${to.address} ${setMark(ENGINE_MARK)} accept`;

/**
 * For the chain that refuses. A client would not recognize the answer to a rewritten packet, so the flow goes on without its
 * mark, and meets the policies again once it has been translated.
 */
export const DEFER_REFUSAL = `${hasMark(ENGINE_MARK)} ct status & dnat == 0 ${clearMarks(ENGINE_MARK)} accept`;

const unclaimed = (hook: string): Chain => ({
  hook: `type nat hook ${hook} priority -90`,
  rules: [
    `${hasMark(SERVICE_MARK)} meta l4proto { tcp, udp } ${clearMarks(ENGINE_MARK)} dnat ip to ip daddr : th dport`,
  ],
});

/** Engines' rules have the priority -100. */
export const ENGINE_PORTS: Fragment = {
  chains: {
    // Policies know such a pod by its host port, and not by its address on the engine's bridge.
    'before-engines': {
      hook: 'type nat hook prerouting priority -105',
      rules: [`${hasMark(ENGINE_MARK)} iifname ${POD_LINKS} jump ${EGRESS_CHAIN}`],
    },
    'after-engines-prerouting': unclaimed('prerouting'),
    'after-engines-output': unclaimed('output'),
  },
};
