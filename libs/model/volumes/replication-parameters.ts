import { parseDurationMs } from '../../basics/process/settings.ts';
import { quote } from '../../basics/text/wording.ts';
import type { VolumeType } from './classes.ts';

/** Says what is wrong with a value, in words that follow its name. */
type Check = (text: string) => string | undefined;

function duration(least: string, most: string): Check {
  return (text) => {
    const problem = `must be a duration from ${least} to ${most}, such as 30s, not ${quote(text)}`;
    try {
      const ms = parseDurationMs(text);
      return ms >= parseDurationMs(least) && ms <= parseDurationMs(most) ? undefined : problem;
    } catch {
      return problem;
    }
  };
}

const CHECKS: Readonly<Record<string, Check>> = {
  copyInterval: duration('200ms', '24h'),
  failover: (text) =>
    text === 'Manual' || text === 'Automatic' ? undefined : `must be Manual or Automatic, not ${quote(text)}`,
  failoverLease: duration('2s', '1h'),
  maxCopyAge: duration('1s', '30d'),
};

/** What is wrong with the parameters that say how replicas are kept. Berth 0.1 stored any text under these names. */
export function malformedParameters(parameters: Readonly<Record<string, string>>): { key: string; problem: string }[] {
  return Object.entries(CHECKS).flatMap(([key, check]) => {
    const text = parameters[key];
    const problem = text === undefined ? undefined : check(text);
    return problem === undefined ? [] : [{ key, problem }];
  });
}

export function withoutMalformed(parameters: Readonly<Record<string, string>>): Record<string, string> {
  const malformed = malformedParameters(parameters).map(({ key }) => key);
  return Object.fromEntries(Object.entries(parameters).filter(([key]) => !malformed.includes(key)));
}

export function whyTypeHasOneCopy(type: VolumeType): string | undefined {
  if (type === 'Directory') return undefined;
  return `${type} volumes cannot have replicas, since only a Directory volume's image shows cheaply what has changed`;
}
