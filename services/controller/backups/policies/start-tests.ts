import { create } from '@bufbuild/protobuf';
import { RunningRestoreTestSchema } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { checkQuota } from '../../../../libs/decisions/kinds/check-quota.ts';
import { putPod } from '../../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { recordOf, withRecord } from '../records.ts';
import { newRunName, planTest, subjectOf, subjectsUnderWay } from './backup-runs.ts';
import { recordVerdict } from './end-tests.ts';
import { groupsOf, pickedVolumes } from './picking.ts';
import { type PolicyChange, type PolicyState, withStatus } from './policy-state.ts';
import { checkPod, isFolderTarget, RESTORE_TEST_LABEL, scratchClaims, tenantNamespaceOf } from './scratch.ts';

/** For one policy. A tenant's has one, which is what its quota is charged for. */
const TESTS_AT_ONCE = 2;

/** A test that has ended keeps its place until its claims are gone, since they still take space and quota. */
function hasRoomForTest(state: PolicyState): boolean {
  const { policy, status, context } = state;
  const running = status.restoreTests.map(({ name }) => name);
  const isLeaving = context
    .owned(policy, kinds.PersistentVolumeClaim)
    .some((claim) => !running.includes(metaOf(claim).labels[RESTORE_TEST_LABEL] ?? ''));
  return running.length + Number(isLeaving) < (tenantNamespaceOf(state) ? 1 : TESTS_AT_ONCE);
}

/** The group that has been due for longest. */
function nextToTest(state: PolicyState): PersistentVolume[] {
  const { policy, key, status, context } = state;
  const underWay = subjectsUnderWay(state);
  const tested = new Set(status.restoreTests.flatMap(({ backups }) => backups.map(({ volume }) => volume?.uid)));
  const testable = pickedVolumes(policy, context).filter(
    (volume) => !tested.has(metaOf(volume).uid) && planTest(recordOf(volume, key), state),
  );
  const dueTimeOf = (volume: PersistentVolume): string => recordOf(volume, key).restoreTestRun?.dueTime ?? '';
  // A backup that is under way is waited for, as the newer one to test, but only the first that is.
  const [first] = testable
    .filter((volume) => planTest(recordOf(volume, key), state)?.shouldBegin)
    .filter((volume) => !underWay.has(subjectOf(volume)) || recordOf(volume, key).lastBackupTime >= dueTimeOf(volume))
    .sort((a, b) => dueTimeOf(a).localeCompare(dueTimeOf(b)));
  if (first === undefined) return [];
  const group = groupsOf(testable, context).find((each) => each.includes(first)) ?? [];
  return group.filter((volume) => !isFolderTarget(state) || recordOf(volume, key).node === recordOf(first, key).node);
}

/** Begins the next restore test that is due, if there is room for one. */
export async function startTest(state: PolicyState): Promise<PolicyChange> {
  const { key, status, context } = state;
  const due = state.testRules && hasRoomForTest(state) ? nextToTest(state) : [];
  if (due.length === 0) return { writes: [] };
  const name = newRunName(state);
  const volumes = due.map((volume) => {
    const record = recordOf(volume, key);
    return withRecord(volume, { ...record, restoreTestRun: planTest(record, state)?.begun });
  });
  const [claims, pod] = [scratchClaims(name, volumes, state), checkPod(name, volumes, state)];
  const namespace = tenantNamespaceOf(state);
  const plans = context.informer(kinds.Plan).items;
  const quota = namespace && (await checkQuota(context.store, { namespace, plans }, claims));
  if (quota?.refusals[0]) {
    const failure = `its scratch claim ${quota.refusals[0].message}`;
    return recordVerdict(
      volumes.map((volume) => ({ volume, snapshot: recordOf(volume, key).lastSnapshot })),
      { failure },
      state,
    );
  }
  const backups = volumes.map((volume) => ({
    volume: { kind: kinds.PersistentVolume.name, name: metaOf(volume).name, uid: metaOf(volume).uid },
    snapshot: recordOf(volume, key).lastSnapshot,
  }));
  const test = create(RunningRestoreTestSchema, { name, backups, hasCheck: pod !== undefined });
  const policy = withStatus(state, { restoreTests: [...status.restoreTests, test] });
  const writes = [policy, ...volumes, ...claims].map(putObject);
  return { writes: [...writes, ...(pod ? [putPod(pod, 0n)] : []), ...(quota?.guard ? [quota.guard] : [])] };
}
