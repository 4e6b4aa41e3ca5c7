/** The cluster whose objects are in Berth's own store. */
export const LOCAL_CLUSTER = 'local';

/** Host names have dots, which would split a subject. Anything but letters, digits and "-" becomes "_" and hex. */
export function encodeToken(name: string): string {
  return name.replace(/[^A-Za-z0-9-]/gu, (character) => Buffer.from(character).toString('hex').replace(/../g, '_$&'));
}

export function decodeToken(token: string): string {
  if (!token.includes('_')) return token;
  return token.replace(/(_[0-9a-f]{2})+/g, (run) => Buffer.from(run.replaceAll('_', ''), 'hex').toString());
}

export const subjects = {
  changes: (collection: string): string => `berth.changes.${collection}`,
  pods: (cluster: string): string => `berth.pods.${encodeToken(cluster)}`,
  /** An attached cluster's objects other than pods. */
  attached: (cluster: string, collection: string): string => `berth.attached.${encodeToken(cluster)}.${collection}`,
  offer: (cluster: string, node: string): string => `berth.offers.${encodeToken(cluster)}.${encodeToken(node)}`,
  everyOffer: (cluster: string): string => `berth.offers.${encodeToken(cluster)}.*`,
  binds: (cluster: string): string => `berth.binds.${encodeToken(cluster)}`,
  /** `topic` is "pods", "status", "commands" and so on. */
  node: (node: string, topic: string): string => `berth.node.${encodeToken(node)}.${topic}`,
  everyNode: (topic: string): string => `berth.node.*.${topic}`,
  routes: 'berth.routes',
  /** Each api replica announces here the addresses at which nodes reach it. */
  gateways: 'berth.gateways',
  /** The controller repeats here the key of each unfinished Backup of the control plane, for api to carry out. */
  controlPlaneBackups: 'berth.backups',
  /** A request here is answered with the gRPC address of the role's leader. */
  leader: (role: string): string => `berth.leaders.${role}`,
};

/** The node that an offer's subject, or one of a node's own subjects, names. */
export function nodeOfSubject(subject: string): string {
  const tokens = subject.split('.');
  return decodeToken(tokens[tokens[1] === 'offers' ? 3 : 2] ?? '');
}

/** Replies to a request on a node's subject stay under that node's subjects. */
export function inboxPrefixOf(subject: string): string {
  const [, scope, third, fourth] = subject.split('.', 4);
  if (scope === 'node') return `berth.node.${third}.inbox.`;
  return scope === 'offers' ? `berth.node.${fourth}.inbox.` : 'berth.inbox.';
}

/** Every subject that a node's credential may use. */
export function subjectsOfNode(node: string): { publish: string[]; subscribe: string[] } {
  const own = (...topics: string[]): string[] => topics.map((topic) => subjects.node(node, topic));
  return {
    publish: [subjects.offer(LOCAL_CLUSTER, node), ...own('status', 'results', 'inbox.*')],
    subscribe: [subjects.routes, subjects.gateways, ...own('pods', 'commands', 'access', 'usage', 'inbox.*')],
  };
}
