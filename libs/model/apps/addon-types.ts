/** On every object of an add-on. The value is the add-on's name. */
export const ADDON_LABEL = 'berth/addon';

/** The names of an add-on's objects. Its StatefulSet and Service have the add-on's own name. */
export const addonNames = {
  secret: (addon: string): string => `${addon}-addon`,
  claim: (addon: string): string => `data-${addon}-0`,
  pod: (addon: string): string => `${addon}-0`,
};

export interface AddonType {
  readonly image: string;
  readonly version: string;
  readonly port: number;
  /** The config variable in which a link puts the URL, unless the link names another. */
  readonly variable: string;
  readonly hasData: boolean;
}

export const addonTypes: ReadonlyMap<string, AddonType> = new Map([
  ['redis', { image: 'redis', version: '7.2', port: 6379, variable: 'REDIS_URL', hasData: true }],
  ['memcached', { image: 'memcached', version: '1.6', port: 11211, variable: 'MEMCACHED_URL', hasData: false }],
  ['mysql', { image: 'mariadb', version: '10.11', port: 3306, variable: 'DATABASE_URL', hasData: true }],
  ['postgres', { image: 'postgres', version: '15', port: 5432, variable: 'DATABASE_URL', hasData: true }],
  ['generic', { image: '', version: 'latest', port: 0, variable: '', hasData: true }],
]);
