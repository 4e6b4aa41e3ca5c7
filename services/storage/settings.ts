import { choiceSetting, secretSetting, textSetting, type ValuesOf } from '../../libs/basics/process/settings.ts';

export const settings = {
  store: textSetting(
    'keep state in etcd://host:port[,host:port][/name] or zk://…, not in the home folder; etcds:// and zks:// use TLS',
    'url',
  ),
  storeCa: textSetting("the authority that signed the store's certificate (default: the cluster's own)", 'file'),
  storeCert: textSetting("the certificate to show the store (default: one issued by the cluster's authority)", 'file'),
  storeKey: textSetting('the key of --store-cert', 'file'),
  storeUser: textSetting('the user to log in to the store as', 'name'),
  storePassword: secretSetting("that user's password; prefer the variable, since others can read a flag", 'text'),
  storeCompaction: choiceSetting("whether to discard etcd's history; auto does if all of its keys are Berth's", [
    'auto',
    'always',
    'never',
  ]),
};

export type StoreSettings = Pick<ValuesOf<typeof settings>, 'store'> &
  Partial<ValuesOf<typeof settings>> & {
    /** What a supervised etcd's certificate is checked for. Node warns of an IP address as a TLS server name. */
    readonly storeServerName?: string;
  };
