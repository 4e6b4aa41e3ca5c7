import { formatEndpoint, parseEndpoints } from '../../../libs/basics/net/address.ts';
import { textSetting } from '../../../libs/basics/process/settings.ts';
import { parseNatsServers } from '../../../libs/transport/bus/nats-address.ts';

export const enrolmentSettings = {
  nodeApi: {
    ...textSetting('where joining machines reach the API (default: its advertised address)', 'host:port,…'),
    parse: (text: string): string => text && parseEndpoints(text).map(formatEndpoint).join(),
  },
  nodeNats: {
    ...textSetting('where joining machines reach NATS (default: --nats)', 'url'),
    parse: (text: string): string => (text && parseNatsServers(text) ? text : ''),
  },
};
