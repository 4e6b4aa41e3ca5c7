import { textSetting } from '../../libs/settings/settings.ts';

export const settings = {
  store: textSetting('etcd://host:port[,host:port][/name] to keep state in etcd, not in the home folder', 'url'),
};
