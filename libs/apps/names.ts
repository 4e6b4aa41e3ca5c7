/** On everything that an app owns. */
export const APP_LABEL = 'berth/app';
/** On pods: a Procfile process type, or "build", "release" or "run". */
export const PROCESS_LABEL = 'berth/process';

/** The only process that is routed to. */
export const WEB = 'web';
/** The process that runs once before each rollout. */
export const RELEASE_STEP = 'release';

/** A process type, which becomes part of a Deployment's name. */
export const PROCESS_TYPE = /^[A-Za-z0-9]([-\w]{0,28}[A-Za-z0-9])?$/;

/** The names of an app's objects, all in its namespace. */
export const appNames = {
  config: (app: string): string => `${app}-config`,
  github: (app: string): string => `${app}-github`,
  /** The Secret with which its pods fetch its slugs. */
  slugToken: (app: string): string => `${app}-slugs`,
  claim: (app: string): string => `d-${app}`,
  deployment: (app: string, process: string): string => `${app}-${process.toLowerCase().replaceAll('_', '-')}`,
  /** Also the Secret with that release's config. */
  release: (app: string, number: number): string => `${app}-v${number}`,
  /** Also the Secret with that build's token. */
  buildJob: (release: string): string => `sb-${release}`,
  releaseJob: (release: string): string => `${release}-release`,
};
