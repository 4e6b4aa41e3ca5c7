import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { formatEndpoint, parseEndpoints } from '../../libs/basics/net/address.ts';
import {
  durationSetting,
  flagOf,
  integerSetting,
  portSetting,
  type Setting,
  textSetting,
  type ValuesOf,
} from '../../libs/basics/process/settings.ts';
import { withoutFinalSlashes } from '../../libs/basics/text/trim.ts';
import { faultsIn, withDefaultRanges } from '../../libs/model/network/ranges.ts';
import { parseAmount } from '../../libs/model/resources/quantity.ts';
import { parseNatsServers } from '../../libs/transport/bus/nats-address.ts';

function optionalPort(description: string): Setting<number | undefined> {
  const port = portSetting(description, 0);
  return { ...port, fallback: '', parse: (text) => (text === '' ? undefined : port.parse(text)) };
}

/** 0 if it is not given. */
function optionalPrefixLength(description: string): Setting<number> {
  const length = integerSetting(description, 0, 32);
  return { ...length, fallback: '', parse: (text) => (text === '' ? 0 : length.parse(text)) };
}

function sizeSetting(description: string, fallback: string): Setting<number> {
  return { description, placeholder: 'size', fallback, parse: (text) => parseAmount('storage', text) };
}

function urlSetting(description: string, fallback = ''): Setting<string> {
  const parse = (text: string): string => {
    if (text === '' || (/^https?:\/\/[^\s@?#]+$/.test(text) && URL.canParse(text))) return withoutFinalSlashes(text);
    throw new BerthError('InvalidArgument', 'expected an http or https URL, with no password or query');
  };
  return { description, placeholder: 'url', fallback, parse };
}

/** Where slugs are kept: a folder, or a bucket's URL. Empty is a folder in the home. */
function parseSlugStore(text: string): string {
  if (text === '' || text.startsWith('/')) return text;
  if (/^s3\+https?:\/\/[^\s@?#/]+\/[^\s?#/][^\s?#]*$/.test(text)) return withoutFinalSlashes(text);
  throw new BerthError('InvalidArgument', 'expected an absolute path, or s3+https://HOST/BUCKET with no password');
}

export const settings = {
  port: portSetting("the API's port; 0 picks a free one", 7400),
  nodeAnswerTimeout: durationSetting('how long a node has to answer a call for logs, exec and the like', '10s', {
    minMs: 100,
  }),
  maxSessions: integerSetting(
    'how many log streams, commands and forwarded connections one API replica carries',
    2_048,
    100_000,
  ),
  tokenRecheck: durationSetting("how often an open stream's token and roles are checked again", '5s', { minMs: 10 }),
  nodeApi: {
    ...textSetting('where joining machines reach the API (default: its advertised address)', 'host:port,…'),
    parse: (text: string): string => text && parseEndpoints(text).map(formatEndpoint).join(),
  },
  nodeNats: {
    ...textSetting('where joining machines reach NATS (default: --nats)', 'url'),
    parse: (text: string): string => (text && parseNatsServers(text) ? text : ''),
  },
  podRange: textSetting("a new cluster's range for pods (default: a /11 that this machine has no route to)", 'cidr'),
  serviceRange: textSetting("a new cluster's range for Services (default: such a /16)", 'cidr'),
  subnetPrefixLength: optionalPrefixLength("of each node's part of a new cluster's pod range (default: 24)"),
  auditSize: sizeSetting('how much of the audit log the store keeps', '16Mi'),
  apiHttpPort: optionalPort("port for the dashboard, JSON, git, uploads and webhooks (default: the API's plus 2)"),
  apiHttpUrl: urlSetting('how users and nodes reach that port, if not at the address it listens on'),
  appPort: optionalPort("the routers' HTTP port, for the URLs that are printed (default: this machine's router's)"),
  appHttpsPort: optionalPort(
    "the routers' HTTPS port, for the URLs that are printed (default: this machine's router's)",
  ),
  slugStore: {
    ...textSetting('a folder, or s3+https://HOST/BUCKET (default: $BERTH_HOME/api/slugs)', 'place'),
    parse: parseSlugStore,
  },
  slugSweepPeriod: durationSetting('how often unused slugs and repositories are removed', '10m', { minMs: 100 }),
  maxPushSize: sizeSetting('largest push or uploaded archive', '200Mi'),
  maxSlugSize: sizeSetting("largest slug, build cache or app's unpacked code", '1Gi'),
  githubUrl: urlSetting('where linked repositories are cloned from', 'https://github.com'),
};

export type ApiSettings = ValuesOf<typeof settings>;

export function checkRangeSettings(values: ApiSettings): void {
  const [fault] = faultsIn(withDefaultRanges(values, []));
  if (fault) throw new BerthError('InvalidArgument', `${flagOf(fault[0])} ${fault[1]}`);
}

/** By default the HTTP port is the API's plus 2. */
export function httpPortOf({ port, apiHttpPort }: ApiSettings): number {
  return apiHttpPort ?? (port === 0 || port + 2 > 65_535 ? 0 : port + 2);
}
