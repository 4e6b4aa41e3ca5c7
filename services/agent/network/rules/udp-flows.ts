// The kernel translates a flow once, and a UDP flow lasts as long as its client keeps sending. So it would stay with an
// endpoint that has gone, or stay untranslated if it began before its port was opened. nft cannot delete a tracked flow.
// These rules drop one packet of such a flow and give its later ones a new conntrack zone, where they begin a new flow.
// The zone holds for the client's direction alone, so replies need no rule.

import { ALL_NODE_ADDRESSES } from './names.ts';
import { CURRENT_MARK, ENGINE_MARK, hasMark, lacksMark, SERVICE_MARK, setMark } from './syntax.ts';
import type { Fragment } from './table.ts';

/** Each open UDP address and port, and each of them with each of its targets. */
export const UDP_FRONTENDS = 'udp-frontends';
export const UDP_TARGETS = 'udp-targets';
/** The same for node ports, which have no one address. */
export const UDP_NODE_PORTS = 'udp-node-ports';
export const UDP_NODE_TARGETS = 'udp-node-targets';

/** In those sets, it stands for whichever container an engine has chosen behind one of the machine's ports. */
export const ENGINE_TARGET = '0.0.0.0 . 0';

const ZONES = 'udp-zones';
const MOVED_FLOWS_MAX = 65_535;
/** Longer than the kernel keeps an idle UDP flow, so the flow that was left has ended by then. */
const IDLE_SECONDS = 200;
/** Clear of the low numbers, which other programs use. A counter would begin again with each agent, and repeat a zone. */
const FRESH_ZONE = 'numgen random mod 16384 offset 49152';

const FLOW = 'ip saddr . udp sport . ip daddr . udp dport';
const TARGET = 'ct reply ip saddr . ct reply proto-src';
const ZEROS = 'ip daddr & 0.0.0.0 . udp dport & 0';

/** For the hooks that run before tracking. An update renews the element's timeout, and leaves its value. */
export const ENTER_ZONE = `ct original zone set ${FLOW} map @${ZONES} update @${ZONES} { ${FLOW} : 0 }`;

/** After tracking, and before translation. */
const check = (hook: string) => ({
  hook: `type filter hook ${hook} priority -150`,
  rules: ['meta l4proto udp ct direction original goto udp-check'],
});

export const UDP_FLOWS: Fragment = {
  sets: {
    [UDP_FRONTENDS]: 'type ipv4_addr . inet_service',
    [UDP_TARGETS]: 'type ipv4_addr . inet_service . ipv4_addr . inet_service',
    [UDP_NODE_PORTS]: 'type inet_service',
    [UDP_NODE_TARGETS]: 'type inet_service . ipv4_addr . inet_service',
    [ZONES]: `typeof ${FLOW} : ct zone; flags dynamic, timeout; timeout ${IDLE_SECONDS}s; size ${MOVED_FLOWS_MAX}`,
  },
  chains: {
    'udp-prerouting': check('prerouting'),
    'udp-output': check('output'),
    'udp-check': {
      rules: [
        // The machine's packets to itself were checked on their way out, and have been translated since.
        'iif lo accept',
        `${hasMark(SERVICE_MARK)} goto udp-translated`,
        `${lacksMark(CURRENT_MARK)} ip daddr . udp dport @${UDP_FRONTENDS} goto udp-untranslated`,
        `${lacksMark(CURRENT_MARK)} udp dport @${UDP_NODE_PORTS} fib daddr type local goto udp-untranslated`,
        `${lacksMark(CURRENT_MARK)} udp dport @${UDP_NODE_PORTS} ip daddr @${ALL_NODE_ADDRESSES} goto udp-untranslated`,
      ],
    },
    'udp-translated': {
      rules: [
        `ip daddr . udp dport . ${TARGET} @${UDP_TARGETS} accept`,
        `udp dport . ${TARGET} @${UDP_NODE_TARGETS} accept`,
        `${hasMark(ENGINE_MARK)} ip daddr . udp dport . ${ZEROS} @${UDP_TARGETS} accept`,
        `${hasMark(ENGINE_MARK)} udp dport . ${ZEROS} @${UDP_NODE_TARGETS} accept`,
        'goto udp-restart',
      ],
    },
    // A port may be open to others and not to this client. The mark keeps its flow from being restarted again and again.
    'udp-untranslated': { rules: ['ct status confirmed goto udp-restart', setMark(CURRENT_MARK)] },
    'udp-restart': {
      rules: [`delete @${ZONES} { ${FLOW} : 0 }`, `add @${ZONES} { ${FLOW} : ${FRESH_ZONE} } drop`],
    },
  },
};
