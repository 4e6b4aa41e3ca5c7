// Which releases to deploy, and which to keep. Each function takes an app's releases, newest first.

import type { Release } from '../../../../gen/berth/v1/app_pb.ts';
import { isDeadEnd, isUnderWay, numberOf, phaseOf } from '../../../../libs/model/apps/releases.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';

/** A client that follows a release must still find it when it ends, and a failed config change must be remembered. */
const HISTORY_MIN = 3;

export function inPhase(releases: readonly Release[], phase: string): Release | undefined {
  return releases.find((release) => phaseOf(release) === phase);
}

/** Why a built release is not to be deployed, or undefined if it is. */
export function reasonNotToDeploy(
  release: Release,
  releases: readonly Release[],
  epochMs: number,
): { reason: string; message: string } | undefined {
  const { autoDeploy, expireAfterMinutes = 0, source } = release.spec ?? {};
  if (release.status?.deployRequested) return undefined;
  if (!autoDeploy) return { reason: 'AutoDeployOff', message: 'auto-deploy is off' };
  // A config release reuses the running build, so it does not count as newer code.
  const newer = releases.find(
    (other) => numberOf(other) > numberOf(release) && !isDeadEnd(other) && other.spec?.cause !== 'config',
  );
  if (newer) return { reason: 'Overtaken', message: `v${numberOf(newer)} is newer` };
  if (epochMs - Date.parse(metaOf(release).creationTimestamp) > expireAfterMinutes * 60_000) {
    return { reason: 'Expired', message: `it is more than ${expireAfterMinutes} minutes old` };
  }
  const current = inPhase(releases, 'Deployed');
  if (current && source?.commit && source.commit === current.spec?.source?.commit) {
    return { reason: 'AlreadyDeployed', message: `v${numberOf(current)} already runs this commit` };
  }
  return undefined;
}

/** True if this version of the config was already released on the current build. Retrying a failure would never end. */
export function hasBeenTried(releases: readonly Release[], current: Release, configVersion: string): boolean {
  return releases.some(
    ({ spec }) =>
      spec?.cause === 'config' && spec.basedOn === numberOf(current) && spec.configVersion === configVersion,
  );
}

/** The releases to remove, and those to keep without their builds. The current release is never among them. */
export function planPruning(
  releases: readonly Release[],
  { releasesKept, slugsKept }: { releasesKept: number; slugsKept: number },
): { removed: Release[]; pruned: Release[] } {
  const isNeeded = (release: Release): boolean => isUnderWay(release) || phaseOf(release) === 'Deployed';
  const buildOf = ({ status }: Release): string => status?.build?.slug || status?.build?.image || '';
  const usable = releases.filter((release) => !isDeadEnd(release) && !release.status?.pruned);
  const builds = [...new Set(usable.map(buildOf).filter(Boolean))].slice(0, slugsKept);
  const kept = new Set([...builds, ...releases.filter(isNeeded).map(buildOf)]);
  const isSpent = (release: Release): boolean =>
    buildOf(release) !== '' && !release.status?.pruned && !kept.has(buildOf(release));
  return {
    removed: releases.slice(Math.max(HISTORY_MIN, releasesKept)).filter((release) => !isNeeded(release)),
    pruned: releases.slice(0, releasesKept).filter(isSpent),
  };
}
