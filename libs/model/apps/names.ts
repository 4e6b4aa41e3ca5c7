/** On everything that an app owns. */
export const APP_LABEL = 'berth/app';
/** On pods: a Procfile process type, or "build", "release" or "run". */
export const PROCESS_LABEL = 'berth/process';
/** On pods: their release's number. */
export const RELEASE_LABEL = 'berth/release';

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
  /** The Secret with a certificate for the app's host names, if its owner supplies one. */
  tls: (app: string): string => `${app}-tls`,
  /** The Secret with which the app's pods fetch its slugs. */
  slugToken: (app: string): string => `${app}-slugs`,
  claim: (app: string): string => `d-${app}`,
  deployment: (app: string, process: string): string => `${app}-${process.toLowerCase().replaceAll('_', '-')}`,
  /** The Secret with that release's config has the same name. */
  release: (app: string, number: number): string => `${app}-v${number}`,
  /** The Secret with that build's token has the same name. */
  buildJob: (release: string): string => `sb-${release}`,
  releaseJob: (release: string): string => `${release}-release`,
};

/** On an App, when its processes were last asked to restart. */
export const APP_RESTARTED_ANNOTATION = 'berth/restartedAt';
/** Where api's replicas list their HTTP addresses. */
export const HTTP_ADDRESSES = { collection: 'addresses', key: 'http' };
/** The keys of the Secrets with which pods call api's HTTP side. */
export const accessKeys = { token: 'BERTH_APP_TOKEN', urls: 'BERTH_URLS', ca: 'BERTH_CA' };
export const githubKeys = { webhookSecret: 'webhook-secret', token: 'token' };

export const appPath = (namespace: string, app: string): string => `/apps/${namespace}/${app}`;
