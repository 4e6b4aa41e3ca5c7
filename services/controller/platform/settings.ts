import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { durationSetting, integerSetting, switchSetting, textSetting } from '../../../libs/basics/process/settings.ts';

function parseDomain(text: string): string {
  if (/^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$/.test(text)) return text === 'none' ? '' : text;
  throw new BerthError('InvalidArgument', `expected a domain in lower case, or none, got ${JSON.stringify(text)}`);
}

export const platformSettings = {
  appDomain: {
    ...textSetting(
      'apps answer at <app>-<namespace> under this; "none" gives them no host name',
      'domain',
      'localhost',
    ),
    parse: parseDomain,
  },
  builderImage: textSetting('image that builds slugs; it needs node and tar (default: a host process)', 'image'),
  runnerImage: textSetting('image that runs slugs; it needs sh (default: host processes)', 'image'),
  buildRegistry: textSetting('where images built from Dockerfiles are pushed (default: they stay put)', 'host/path'),
  buildDeadline: durationSetting('how long a build, or a release step, may take', '15m', { minMs: 1_000 }),
  debugBuild: switchSetting('set DEBUG=TRUE in builds'),
  slugsKept: integerSetting("how many of an app's newest builds can be rolled back to", 10, 1_000),
  releasesKept: integerSetting("how many of an app's releases are kept, with their logs", 100, 10_000),
};
