import type { Location } from './location.ts';

/** All but the passphrase are for a bucket, and are empty if not given. */
export interface Credentials {
  readonly passphrase: string;
  readonly accessKeyId: string;
  readonly secretAccessKey: string;
  readonly sessionToken: string;
  readonly region: string;
  /** PEM. The bucket's server must have a certificate from this authority. */
  readonly certificate: string;
}

/** Which repository, and how to open it. */
export interface Access {
  /** It must exist. Only what is below it is ever made. */
  readonly target: Location;
  /** Of the repository, below the target. */
  readonly path: string;
  readonly credentials: Credentials;
  /** The bucket's host must resolve to public addresses alone. */
  readonly publicOnly?: boolean;
}

/** The files of one repository, reached without restic. Paths are relative to the repository. */
export interface RepositoryFiles {
  /** Up to 1,000 of the files that are the one named, or lie below it. Fails if the target is absent. */
  list(name: 'config' | 'keys' | 'locks' | 'snapshots' | 'index' | 'data'): Promise<string[]>;
  remove(path: string): Promise<void>;
}

export const LIST_MAX = 1_000;
