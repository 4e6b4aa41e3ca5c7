// What the base rules and the policy rules both refer to.

export const TABLE = 'inet berth';

/**
 * Every new flow from a pod passes this chain, and every new flow to a pod the next, after its destination has been
 * translated. They are the policy rules' own, and return for a flow that is allowed.
 */
export const EGRESS_CHAIN = 'pod-egress';
export const INGRESS_CHAIN = 'pod-ingress';

/** A chain of the base rules. It refuses a flow so that its client fails at once. */
export const REFUSE_CHAIN = 'refuse';

/** An empty chain. That a rule still jumps to it shows that the table has not been flushed. */
export const SENTINEL_CHAIN = 'sentinel';

/** A bit of the connection's mark. The flow was sent to what faces outward: a node port, an external address, a fixed host port, or the router. */
export const OUTWARD_MARK = '0x10000000';

/** A set of the base rules: the address of every node, as the routes have them. */
export const NODE_ADDRESSES = 'node-addresses';
/** The same with nodes' other addresses. It is for destinations: no packet is trusted for coming from one. */
export const ALL_NODE_ADDRESSES = 'all-node-addresses';
/** A set of the base rules: the addresses of the routers that are on no node. */
export const OUTSIDE_ROUTERS = 'outside-routers';
