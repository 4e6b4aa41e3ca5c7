import { portSetting, textSetting } from '../../libs/basics/process/settings.ts';

export const settings = {
  httpPort: portSetting('port on which the router serves HTTP; 0 picks a free one', 7401),
  httpsPort: portSetting('port on which the router serves HTTPS, once an Ingress has TLS; 0 picks a free one', 7443),
  routerHost: textSetting('address on which Ingresses and node ports face outward (default: as --host)', 'address'),
};
