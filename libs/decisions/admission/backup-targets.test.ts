import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { BackupSourceSchema } from '../../../gen/berth/v1/backup_target_pb.ts';
import { PlanSchema } from '../../../gen/berth/v1/plan_pb.ts';
import { Field } from '../../model/resources/field.ts';
import { admitBackupSource, admitLocation, confineBackupSource } from './backup-targets.ts';

function admitted(to: string): string {
  const field = new Field();
  const result = admitLocation(to, field);
  return field.problems[0]?.message ?? result;
}

test.for([
  ['/mnt//my backups/', '/mnt/my backups'],
  ['s3:https://Host:9000/bucket/a/', 's3:https://host:9000/bucket/a'],
  ['s3:host/bucket', 's3:https://host/bucket'],
  ['http://[fd00::1]:8333/bucket', 's3:http://[fd00::1]:8333/bucket'],
  ['s3://bucket/a', 's3:https://s3.amazonaws.com/bucket/a'],
  ['https://my.bucket.s3.eu-west-1.amazonaws.com/a', 's3:https://s3.eu-west-1.amazonaws.com/my.bucket/a'],
])('%s is %s, and stays so', ([typed, stored]) => {
  expect([admitted(typed), admitted(stored)]).toEqual([stored, stored]);
});

test.for([
  ['', 'is required'],
  ['backups', 'an absolute folder'],
  ['/', 'below'],
  ['/mnt/../etc', '".."'],
  ['/mnt/a\nb', 'control characters'],
  ['sftp:host:/backups', 'an absolute folder'],
  ['rest:https://host/backups', 'an absolute folder'],
  ['rclone:remote:', 'an absolute folder'],
  ['s3:https://host', 'no bucket'],
  ['s3://host.example/bucket', 'a host or a bucket'],
  ['s3:https://host/bucket/../other', '".."'],
  ['s3:https://host/bucket/%2e%2e', 'only letters'],
  ['s3:https://host/bucket?key=hidden', 'only letters'],
  ['s3:https://id:hidden@host/bucket', 'credentials'],
  ['s3:https://id:hidden/more@host/bucket', 'credentials'],
])('%j is refused', ([typed, why]) => {
  expect(admitted(typed)).toContain(why);
  expect(admitted(typed)).not.toContain('hidden');
});

test("a tenant has public buckets over HTTPS and its plan's targets, and only its own namespace's backups", () => {
  const plan = create(PlanSchema, { spec: { backupTargets: ['/backups', 's3:http://10.0.0.1/shared'] } });
  function refusedFields(to: string, namespace = 'shop'): string[] {
    const source = create(BackupSourceSchema, { target: { to, secretName: 'keys' }, namespace, claim: 'data' });
    const field = new Field();
    admitBackupSource(source, field);
    confineBackupSource(source, field, { namespace: 'shop', plan });
    return field.problems.map((problem) => problem.field);
  }
  const allowed = ['/backups/', 'http://10.0.0.1/shared', 'https://s3.example/bucket', 'https://[2a00::1]/bucket'];
  expect(allowed.flatMap((to) => refusedFields(to))).toEqual([]);
  const hosts = ['localhost', '127.1', '0x7f000001', '10.0.0.1', '169.254.0.1', '[::1]', '[::ffff:a00:1]', '[fe80::1]'];
  const refused = ['/etc', '/backups/other', 'http://s3.example/bucket', ...hosts.map((host) => `https://${host}/b`)];
  for (const to of refused) expect(refusedFields(to), to).toEqual(['target.to']);
  expect(refusedFields('/backups', 'bank')).toEqual(['namespace']);
});
