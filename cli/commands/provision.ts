import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { readOrCreateKeys } from '../../libs/transport/trust/keys.ts';
import { certificateSettings, natsSettings, provideCertificate, provideNats } from '../../server/run/provision.ts';
import { addExamples } from '../options/common.ts';
import { addSettings, readSettings } from '../options/settings.ts';

async function makeKeys(file: string): Promise<void> {
  const existed = existsSync(file);
  await readOrCreateKeys(file);
  console.log(existed ? `${file} already holds a cluster's keys.` : `A new cluster's keys are in ${file}.`);
}

export function register(program: Command): void {
  const provision = program
    .command('provision')
    .description('Make keys, and the files for a NATS or etcd that Berth does not start itself.');

  const keys = provision.command('keys <file>').description("make a new cluster's keys, unless the file has some");
  addExamples(keys.action(makeKeys), 'berth provision keys cluster.keys');

  const nats = provision
    .command('nats <folder>')
    .description("write NATS's config and certificate, and keep renewing it; start NATS with FOLDER/start.sh")
    .action((folder: string) => provideNats(folder, readSettings(nats, natsSettings)));
  addSettings(nats, 'Options', natsSettings);
  addExamples(nats, 'berth provision nats /run/nats --keys cluster.keys --host 0.0.0.0 --tls-name nats.example.com');

  const etcd = provision
    .command('etcd <folder>')
    .description('write tls.crt, tls.key and ca.crt for etcd, and keep renewing the first')
    .action((folder: string) => provideCertificate('etcd', folder, readSettings(etcd, certificateSettings)));
  addSettings(etcd, 'Options', certificateSettings);
  addExamples(etcd, 'berth provision etcd /run/etcd --keys cluster.keys --tls-name etcd.example.com');

  addExamples(provision, 'berth provision keys cluster.keys');
}
