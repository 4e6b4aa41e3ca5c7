// How a client sees each of the examples' clusters: who its members are, and what they hold.

/** Runs a script in a pod, and resolves to its output. */
export type Shell = (script: string) => Promise<string>;

export interface Clustered {
  /** Of the example, its StatefulSet and its headless Service. */
  readonly name: string;
  readonly size: number;
  /** The addresses of the working members, as the member at `host` knows them. Its own is among them. */
  members(sh: Shell, host: string): Promise<string[]>;
  /** May be repeated. */
  write(sh: Shell, host: string, value: string): Promise<unknown>;
  read(sh: Shell, host: string): Promise<string>;
}

/** Their slots are 15495, 3300 and 7365, so each master has one. */
const REDIS_KEYS = 'a b c';

const redis: Clustered = {
  name: 'redis-cluster',
  size: 6,
  async members(sh, host) {
    const output = await sh(`redis-cli -h ${host} cluster info | grep state:ok && redis-cli -h ${host} cluster nodes`);
    const working = output.matchAll(/ ([\d.]+):6379@16379\S* (?:myself,)?(?:master|slave) .* connected/g);
    return [...working].map(([, address]) => address);
  },
  write: (sh, host, value) => sh(`for key in ${REDIS_KEYS}; do redis-cli -e -c -h ${host} set $key ${value}; done`),
  read: (sh, host) => sh(`for key in ${REDIS_KEYS}; do redis-cli -c -h ${host} get $key; done | uniq`),
};

const askEtcd = async (sh: Shell, host: string, path: string, body: object = {}) =>
  JSON.parse(await sh(`timeout 5 wget -qO- --post-data '${JSON.stringify(body)}' http://${host}:2379/v3/${path}`));

const etcd: Clustered = {
  name: 'etcd',
  size: 3,
  async members(sh, host) {
    const { members } = await askEtcd(sh, host, 'cluster/member/list');
    const urls = members.flatMap(({ clientURLs = [] }) => clientURLs).join(' ');
    const output = await sh(
      `for url in ${urls}; do timeout 5 wget -O- $url/health 2>&1 | grep -E 'Connecting|true'; done`,
    );
    return [...output.matchAll(/\(([\d.]+):2379\)\n.*"health":"true"/g)].map(([, address]) => address);
  },
  write: (sh, host, value) => askEtcd(sh, host, 'kv/put', { key: btoa('key'), value: btoa(value) }),
  // A serializable read is answered from the member's own copy.
  read: async (sh, host) =>
    atob((await askEtcd(sh, host, 'kv/range', { key: btoa('key'), serializable: true })).kvs[0].value),
};

async function askNats(sh: Shell, host: string, subject: string, body: string) {
  const inbox = `inbox.${crypto.randomUUID()}`;
  const lines = ['CONNECT {}', `SUB ${inbox} 1`, `PUB ${subject} ${inbox} ${body.length}`, body];
  const talk = `sh -c 'printf "%s\\r\\n" "$@"; grep -m1 ^{ >&2' sh '${lines.join("' '")}'`;
  const reply = JSON.parse(await sh(`nc ${host} 4222 -e timeout 3 ${talk} 2>&1`));
  if (reply.error) throw new Error(reply.error.description);
  return reply;
}

const nats: Clustered = {
  name: 'nats',
  size: 3,
  async members(sh, host) {
    // It is healthy once its copy of every stream is current.
    const get = (path: string): string => `timeout 5 wget -qO- http://${host}:8222/${path}`;
    const { connect_urls: urls } = JSON.parse(await sh(`${get('healthz')} >/dev/null && ${get('varz')}`));
    return urls.map((url: string) => url.split(':')[0]);
  },
  async write(sh, host, value) {
    await askNats(sh, host, '$JS.API.STREAM.CREATE.notes', JSON.stringify({ name: 'notes', num_replicas: 3 }));
    await askNats(sh, host, 'notes', value);
  },
  read: async (sh, host) =>
    atob((await askNats(sh, host, '$JS.API.STREAM.MSG.GET.notes', '{"last_by_subj":"notes"}')).message.data),
};

export const CLUSTERS = [redis, etcd, nats];
