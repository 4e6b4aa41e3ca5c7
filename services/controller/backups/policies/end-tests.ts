import type { RunningRestoreTest } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import type { BackupRecord } from '../../../../gen/berth/v1/backup_target_pb.ts';
import type { PersistentVolume, PersistentVolumeClaim } from '../../../../gen/berth/v1/volume_pb.ts';
import { hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { formatDuration } from '../../../../libs/basics/text/duration.ts';
import { printable } from '../../../../libs/basics/text/wording.ts';
import { podHealth } from '../../../../libs/model/health/pod-health.ts';
import { claimHealth } from '../../../../libs/model/health/storage-health.ts';
import { whyUnplaced } from '../../../../libs/model/pods/pod-marks.ts';
import { deletePod } from '../../../../libs/model/pods/pod-operations.ts';
import { isTerminating, type PodRecord, wholePod } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import {
  controllerOf,
  isOwnedBy,
  keyOf,
  metaOf,
  siblingKey,
  timestamp,
} from '../../../../libs/model/resources/metadata.ts';
import { markDeleted, putObject } from '../../../../libs/model/resources/object-operations.ts';
import { SELECTED_NODE_ANNOTATION } from '../../../../libs/model/volumes/claims.ts';
import { recordOf, withRecord } from '../records.ts';
import { subjectOf } from './backup-runs.ts';
import { type PolicyChange, type PolicyState, testTimeoutMs, withStatus } from './policy-state.ts';
import { scratchClaimName } from './scratch.ts';

const OUTPUT_MAX_LENGTH = 700;

/** When this leader first saw a test, and first saw something in its way. */
export interface TestMemory {
  readonly sinceMs: number;
  blockedSinceMs?: number;
  isRestored?: boolean;
}

/** Without a failure, the backups are proved. A void test is not recorded, so its run has another try. */
interface Verdict {
  readonly failure?: string;
  readonly isVoid?: boolean;
}

interface Tested {
  readonly volume: PersistentVolume;
  readonly snapshot: string;
}

interface Scratch {
  readonly claims: readonly PersistentVolumeClaim[];
  readonly pod: PodRecord | undefined;
}

function withVerdict(record: BackupRecord, snapshot: string, { failure }: Verdict): BackupRecord {
  const run = record.restoreTestRun;
  const ended = { ...record, restoreTestRun: run && { ...run, dueTime: '', tries: 0 } };
  if (failure) return { ...ended, restoreTestProblem: `backup ${snapshot.slice(0, 8)}: ${failure}` };
  return { ...ended, restoreTestProblem: '', lastRestoreTestTime: timestamp(), lastTestedSnapshot: snapshot };
}

export function recordVerdict(tested: readonly Tested[], verdict: Verdict, { key }: PolicyState): PolicyChange {
  if (verdict.isVoid || tested.length === 0) return { writes: [] };
  const writes = tested.map(({ volume, snapshot }) =>
    putObject(withRecord(volume, withVerdict(recordOf(volume, key), snapshot, verdict))),
  );
  const what = tested
    .map(({ volume, snapshot }) => `backup ${snapshot.slice(0, 8)} of ${subjectOf(volume)}`)
    .join(', ');
  const event = verdict.failure
    ? ({ type: 'Warning', reason: 'RestoreTestFailed', message: `${what}: ${verdict.failure}` } as const)
    : ({ type: 'Normal', reason: 'RestoreTestPassed', message: what } as const);
  return { writes, events: [event] };
}

function scratchOf({ name, backups }: RunningRestoreTest, { policy, context }: PolicyState): Scratch {
  const claims = backups
    .flatMap((_, index) => context.sibling(policy, kinds.PersistentVolumeClaim, scratchClaimName(name, index)) ?? [])
    .filter((claim) => isOwnedBy(claim, policy) && !metaOf(claim).deletionTimestamp);
  const pod = context.pods.pods.get(siblingKey(policy, name));
  return { claims, pod: pod && controllerOf(pod.metadata)?.uid === metaOf(policy).uid ? pod : undefined };
}

function failureOfCheck({ status }: PodRecord): string {
  const { exitCode, reason = '', message = '' } = status?.containerStatuses[0]?.state?.terminated ?? {};
  if (exitCode === undefined) return `the check's pod failed: ${status?.message || status?.reason}`;
  const output = printable(message.trim().slice(-OUTPUT_MAX_LENGTH));
  return `the check exited with code ${exitCode}${reason === 'Error' || !reason ? '' : ` (${reason})`}${output && `: ${output}`}`;
}

/** With no pod to place them, the claims are placed here. Resolves to the reason if that is refused. */
async function placeClaims({ claims }: Scratch, { context }: PolicyState): Promise<string | undefined> {
  for (const claim of claims) {
    if (context.view.storageIndex.volumeOf(claim) || metaOf(claim).annotations[SELECTED_NODE_ANNOTATION]) continue;
    try {
      await context.extender.bindClaim({ key: keyOf(metaOf(claim)) });
    } catch (error) {
      if (hasCode(error, 'FailedPrecondition', 'Unavailable'))
        return `its scratch claim has no node: ${messageOf(error)}`;
      throw error;
    }
  }
  return undefined;
}

function whyBlocked({ claims, pod }: Scratch, isRestored: boolean): string | undefined {
  const fault = claims
    .flatMap((claim) => (claim.status ? claimHealth(claim) : []))
    .find(({ state }) => state !== 'healthy');
  if (fault) return `its scratch claim: ${fault.why}`;
  if (pod && pod.node === '') return whyUnplaced(pod) ? `the check has no node: ${whyUnplaced(pod)}` : undefined;
  const health = pod && isRestored ? podHealth(wholePod(pod), Date.now()) : undefined;
  return health && ['failed', 'unknown'].includes(health.state) ? `the check cannot run: ${health.why}` : undefined;
}

/** Undefined while the test goes on. */
async function judge(
  test: RunningRestoreTest,
  tested: readonly Tested[],
  memory: TestMemory,
  state: PolicyState,
): Promise<Verdict | undefined> {
  const { key, spec, context } = state;
  const scratch = scratchOf(test, state);
  const { claims, pod } = scratch;
  if (spec.restoreTest === undefined || tested.length === 0) return { isVoid: true };
  if (claims.length < test.backups.length) return { failure: 'its scratch claim was deleted' };
  if (test.hasCheck && (!pod || isTerminating(pod))) return { failure: "the check's pod was deleted" };
  if (pod?.status?.phase === 'Failed') return { failure: failureOfCheck(pod) };
  const isRestored = claims.every(({ status }) => status?.phase === 'Bound');
  if (isRestored && (!pod || pod.status?.phase === 'Succeeded')) return {};

  const cause = (pod ? undefined : await placeClaims(scratch, state)) ?? whyBlocked(scratch, isRestored);
  // A node that keeps trying to restore shows its failure only between the tries, so until then the wait is not reset.
  if (isRestored && (!cause || !memory.isRestored)) memory.blockedSinceMs = undefined;
  memory.isRestored = isRestored;
  if (cause) memory.blockedSinceMs ??= performance.now();
  if (cause && performance.now() - (memory.blockedSinceMs ?? 0) >= context.settings.backupGiveUpAfter) {
    // Retention may have removed the backup in favour of a newer one, which is then tried, once.
    const isSuperseded = tested.some(({ volume, snapshot }) => recordOf(volume, key).lastSnapshot !== snapshot);
    const isFirstTry = tested.every(({ volume }) => recordOf(volume, key).restoreTestRun?.tries === 1);
    return { failure: cause, isVoid: isSuperseded && isFirstTry && !isRestored };
  }
  const timeoutMs = testTimeoutMs(spec.restoreTest);
  if (performance.now() - memory.sinceMs < timeoutMs) return undefined;
  return {
    failure: cause ?? `the ${isRestored ? 'check' : 'restore'} did not end within ${formatDuration(timeoutMs)}`,
  };
}

/** If the test is over: one transaction records that, and deletes what it was made of. */
export async function endTest(test: RunningRestoreTest, memory: TestMemory, state: PolicyState): Promise<PolicyChange> {
  const { key, status, context } = state;
  const tested = test.backups.flatMap(({ volume: reference, snapshot }) => {
    const volume = context.view.storageIndex.volumes.get(reference?.name ?? '');
    return volume && metaOf(volume).uid === reference?.uid && recordOf(volume, key).restoreTestRun
      ? { volume, snapshot }
      : [];
  });
  const verdict = await judge(test, tested, memory, state);
  if (verdict === undefined) return { writes: [] };
  const { writes, events } = recordVerdict(tested, verdict, state);
  const { claims, pod } = scratchOf(test, state);
  const policy = withStatus(state, { restoreTests: status.restoreTests.filter(({ name }) => name !== test.name) });
  return {
    writes: [putObject(policy), ...writes, ...claims.flatMap(markDeleted), ...(pod ? deletePod(pod) : [])],
    events,
  };
}
