import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { ContainerStatusSchema } from '../../../../gen/berth/v1/container_pb.ts';
import { checkPod, putStatus } from '../../../../libs/model/pods/pod-operations.ts';
import { isFinal } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { objectOf, startController, workload } from '../../controller.fixture.ts';
import { planCronJob } from './cron-job-plan.ts';
import { decideEnd } from './job-status.ts';

const { Job, CronJob } = kinds;
const job = (command: string, spec = {}) => workload(Job, 'task', command, spec);

test('an Indexed Job runs each index once, within its parallelism, though its ended pods are swept away', async () => {
  const { apply, pods, podsOf, get, condition, failOver } = await startController({
    flags: { endedPodsMax: '0', sweepPeriod: '10ms' },
  });
  const started: number[] = [];
  let most = 0;
  pods.onChange((_key, next, previous) => {
    if (!previous) started.push(Number(next.labels['batch.kubernetes.io/job-completion-index']));
    most = Math.max(most, podsOf('task').filter((pod) => !isFinal(pod.status)).length);
  });
  await apply(job('done', { completions: 12, parallelism: 3, completionMode: 'Indexed' }));
  await failOver();
  await expect.poll(() => condition(Job, 'task', 'Complete')).toMatchObject({ status: 'True' });
  expect((await get(Job, 'task')).status).toMatchObject({
    succeeded: 12,
    failed: 0,
    active: 0,
    completedIndexes: '0-11',
  });
  expect(started.sort((a, b) => a - b)).toEqual([...Array(12).keys()]);
  expect(most).toBe(3);
});

test('a Job fails once it is past its backoffLimit, and keeps the failed pods', async () => {
  const { apply, podsOf, condition } = await startController({ flags: { jobBackoff: '10ms' } });
  await apply(job('fail', { backoffLimit: 2 }));
  await expect.poll(() => condition(Job, 'task', 'Failed')).toMatchObject({ reason: 'BackoffLimitExceeded' });
  expect(podsOf('task')).toHaveLength(3);
});

test('restarts in place count against the backoffLimit, and the pod is stopped and kept', async () => {
  const { apply, podsOf, condition, running, store, get } = await startController();
  await apply(job('work', { backoffLimit: 2, pod: { restartPolicy: 'OnFailure' } }));
  await expect.poll(() => running('task')).toEqual(['work']);
  const [pod] = podsOf('task');
  const containerStatuses = [create(ContainerStatusSchema, { restartCount: 2 })];
  await store.write([checkPod(pod), putStatus(pod, { ...pod.status, containerStatuses })]);
  await expect.poll(() => condition(Job, 'task', 'Failed')).toMatchObject({ reason: 'BackoffLimitExceeded' });
  await expect.poll(async () => (await get(Job, 'task')).status).toMatchObject({ active: 0, failed: 1 });
  expect(podsOf('task')).toMatchObject([{ metadata: { deletionTimestamp: '' }, status: { phase: 'Failed' } }]);
});

test.each([
  [2, { running: {} }, undefined],
  [2, { waiting: { reason: 'CrashLoopBackOff' } }, 'Failed'],
  [1, { waiting: { reason: 'CrashLoopBackOff' } }, undefined],
  [3, { running: {} }, 'Failed'],
])('with a backoffLimit of 2, %d restarts and the state %j end it as %s', (restartCount, state, end) => {
  const pod = { spec: { restartPolicy: 'OnFailure' }, status: { containerStatuses: [{ restartCount, state }] } };
  expect(decideEnd({ backoffLimit: 2 }, { failed: 0, succeeded: 0 }, [pod], 0)?.type).toBe(end);
});

test('suspending a Job stops its pods without counting a failure, and its deadline ends it once resumed', async () => {
  const { apply, running, get, condition } = await startController();
  await apply(job('work'));
  await expect.poll(() => running('task')).toEqual(['work']);
  await apply(job('work', { suspend: true }));
  await expect.poll(() => running('task')).toEqual([]);
  expect((await get(Job, 'task')).status.failed).toBe(0);
  await apply(job('work', { activeDeadlineSeconds: 1 }));
  await expect.poll(() => condition(Job, 'task', 'Failed')).toMatchObject({ reason: 'DeadlineExceeded' });
});

test('a finished Job goes, with its pods, after ttlSecondsAfterFinished', async () => {
  const { apply, get, pods } = await startController();
  await apply(job('done', { ttlSecondsAfterFinished: 0 }));
  await expect.poll(() => get(Job, 'task')).toBeUndefined();
  await expect.poll(() => pods.pods.size + pods.templates.size).toBe(0);
});

const jobTemplate = {
  spec: { template: { spec: { restartPolicy: 'Never', containers: [{ name: 'main', command: ['done'] }] } } },
};
function cronJob(spec: object) {
  const object = objectOf(CronJob, 'report', { spec: { schedule: '0 9 * * *', jobTemplate, ...spec } });
  return { ...object, metadata: { ...newMetadata(object.metadata), creationTimestamp: '2024-03-01T00:00:00.000Z' } };
}
const at = (time: string) => Date.parse(`2024-03-${time}Z`);

test('a CronJob that is overdue makes up one run, and notes its success', async () => {
  const { store, get } = await startController();
  // Yearly, and about half a year from now, so that no second run comes due during the test.
  const month = ((new Date().getUTCMonth() + 6) % 12) + 1;
  await store.write([putObject(cronJob({ schedule: `0 0 1 ${month} *` }))]);
  await expect.poll(async () => (await get(CronJob, 'report')).status?.lastSuccessfulTime).toBeTruthy();
  expect((await store.list({ collection: Job.collection })).entries).toHaveLength(1);
});

test('a run starts at its time in its time zone, and only once', () => {
  const report = cronJob({ timeZone: 'Europe/Paris' });
  expect(planCronJob(report, [], at('01T07:59:59.999'))).toMatchObject({ nextDueEpochMs: at('01T08:00:00') });
  expect(planCronJob(report, [], at('01T07:59:59.999')).start).toBeUndefined();
  const { start, status } = planCronJob(report, [], at('01T08:00:00'));
  expect(start.metadata.name).toBe(`report-${at('01T08:00:00') / 60_000}`);
  expect(planCronJob({ ...report, status }, [], at('01T08:00:01')).start).toBeUndefined();
});

test('a run later than startingDeadlineSeconds is given up and named', () => {
  const step = planCronJob(cronJob({ startingDeadlineSeconds: 60 }), [], at('05T09:02:00'));
  expect([step.start, step.missed]).toEqual([undefined, '2024-03-05T09:00:00.000Z']);
  const later = planCronJob({ ...cronJob({}), status: step.status }, [], at('05T09:03:00'));
  expect([later.start, later.missed]).toEqual([undefined, undefined]);
});

test.each([
  [{ schedule: '30 9 * * *' }, '02T09:30:00'],
  [{ timeZone: 'Atlantic/Azores' }, '02T10:00:00'],
  [{ schedule: '@every 15m' }, '01T12:15:00'],
])('an edit to %j starts no run for a time that has passed', (edit, due) => {
  const { status } = planCronJob(cronJob({}), [], at('01T09:00:00'));
  const edited = planCronJob({ ...cronJob(edit), status }, [], at('01T12:00:00'));
  expect([edited.start, edited.nextDueEpochMs]).toEqual([undefined, at(due)]);
  expect(planCronJob({ ...cronJob(edit), status: edited.status }, [], at(due)).start).toBeDefined();
});

test('a suspended CronJob starts nothing, and makes up its last run when it is resumed', () => {
  const { start, status } = planCronJob(cronJob({ suspend: true }), [], at('03T10:00:00'));
  expect(start).toBeUndefined();
  const resumed = planCronJob({ ...cronJob({}), status }, [], at('03T11:00:00'));
  expect(resumed.status.lastScheduleTime).toBe('2024-03-03T09:00:00.000Z');
});

test('Forbid waits for the pods of a failed run to exit', () => {
  const conditions = [{ type: 'Failed', status: 'True' }];
  const sibling = (active: number) =>
    planCronJob(cronJob({ concurrencyPolicy: 'Forbid' }), [{ status: { conditions, active } }], at('01T09:00:00'));
  expect([sibling(1).start, sibling(0).start]).toEqual([undefined, expect.anything()]);
});

test.each([
  ['Allow', true, 0],
  ['Forbid', false, 0],
  ['Replace', true, 1],
])('with a run still going, %s starts another: %s, and removes %d', (concurrencyPolicy, starts, removed) => {
  const report = cronJob({ concurrencyPolicy });
  const first = planCronJob(report, [], at('01T09:00:00'));
  const second = planCronJob({ ...report, status: first.status }, [first.start], at('02T09:00:00'));
  expect([second.start !== undefined, second.remove.length]).toEqual([starts, removed]);
});

test('only the newest finished runs are kept', () => {
  const ended = (day: number) => ({
    metadata: { name: `run-${day}`, creationTimestamp: `2024-03-0${day}T09:00:00Z` },
    status: { conditions: [{ type: 'Complete', status: 'True' }] },
  });
  const { remove } = planCronJob(
    cronJob({ suspend: true, successfulJobsHistoryLimit: 2 }),
    [2, 1, 3].map(ended),
    at('04T00:00:00'),
  );
  expect(remove.map(({ metadata }) => metadata.name)).toEqual(['run-1']);
});
