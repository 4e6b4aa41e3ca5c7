import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import { BackupEntrySchema } from '../../gen/berth/internal/v1/backup_pb.ts';
import { BackupSchema } from '../../gen/berth/v1/backup_policy_pb.ts';
import { PersistentVolumeSchema } from '../../gen/berth/v1/volume_pb.ts';
import { CronJobSchema } from '../../gen/berth/v1/workload_pb.ts';
import { fromBinary, toBinary } from '../../libs/basics/codec/codec.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { planCronJob } from '../../services/controller/workloads/jobs/cron-job-plan.ts';
import { targetWrittenBy, withoutRepeats } from './no-repeats.ts';

const at = (time: string): string => `2020-01-01T${time}:00.000Z`;

test.each([
  ['has never run', ''],
  ['last ran long before', at('01:00')],
  ['last ran ahead of this clock', at('05:00')],
])('a restored CronJob that %s repeats no run, and goes on with the next', (_what, lastScheduleTime) => {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.parse(at(lastScheduleTime === at('05:00') ? '04:30' : '05:30')) });
  onTestFinished(() => void vi.useRealTimers());
  const metadata = { name: 'hourly', creationTimestamp: at('00:00') };
  const value = toBinary(CronJobSchema, { metadata, spec: { schedule: '0 * * * *' }, status: { lastScheduleTime } });
  const entry = withoutRepeats(create(BackupEntrySchema, { collection: kinds.CronJob.collection, value }));
  const startsAt = (time: string) =>
    planCronJob(fromBinary(CronJobSchema, entry.value), [], Date.parse(at(time))).start;
  expect(startsAt('05:45')).toBeUndefined();
  expect(startsAt('06:00')).toBeDefined();
});

test('a volume that was about to be made is not made empty again, and one that has a source is filled again', () => {
  function isTakenAsMade(spec: object): boolean | undefined {
    const value = toBinary(PersistentVolumeSchema, { spec, status: { phase: 'Bound' } });
    const entry = withoutRepeats(create(BackupEntrySchema, { collection: kinds.PersistentVolume.collection, value }));
    return fromBinary(PersistentVolumeSchema, entry.value).status?.provisioned;
  }
  expect([{}, { fromBackup: {} }, { origin: {} }].map(isTakenAsMade)).toEqual([true, false, false]);
});

test("a restored Backup of claims that was under way has failed, and the control plane's goes on", () => {
  function phaseOf(spec: object, phase: string): string | undefined {
    const value = toBinary(BackupSchema, { spec, status: { phase } });
    const entry = withoutRepeats(create(BackupEntrySchema, { collection: kinds.Backup.collection, value }));
    return fromBinary(BackupSchema, entry.value).status?.phase;
  }
  expect(phaseOf({}, 'Sending')).toBe('Failed');
  expect(phaseOf({}, 'Succeeded')).toBe('Succeeded');
  expect(phaseOf({ controlPlane: {} }, 'Sending')).toBe('Sending');
});

test('the targets of policies and of the Backups that go on are the ones to hold', () => {
  function targetOf({ schema, collection }, spec: object, status?: object): string | undefined {
    const value = toBinary(schema, { spec: { target: { to: '/backups' }, ...spec }, status });
    return targetWrittenBy(withoutRepeats(create(BackupEntrySchema, { collection, value })));
  }
  expect(targetOf(kinds.BackupPolicy, { suspend: true })).toBe('/backups');
  expect(targetOf(kinds.Backup, { controlPlane: {} })).toBe('/backups');
  expect(targetOf(kinds.Backup, { controlPlane: {} }, { phase: 'Succeeded' })).toBeUndefined();
});
