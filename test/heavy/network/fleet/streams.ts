// Clients that each use one connection for as long as they run, and write a numbered line for every answer.
// None connects again, and the lines go to files, which can be read while Berth is stopped.

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { podManifest, shell } from '../../../support/pods.ts';
import { IMAGES, PSQL } from './images.ts';

export const STREAMS = ['psql', 'udp', 'host-psql'] as const;

/** Each line is "number|backend's process id", and the numbers come from a temporary table. */
const session = (psql: string, address: string): string => `{
  echo 'CREATE TEMPORARY TABLE ticks (number serial);'
  while echo 'INSERT INTO ticks DEFAULT VALUES RETURNING number, pg_backend_pid();'; do sleep 0.1; done
} | ${psql} -Atq -v ON_ERROR_STOP=1 postgres://postgres@${address}`;

/** 50 datagrams a second, none of which is sent twice. */
const DATAGRAMS = 'n=0; while echo $((n += 1)); do sleep 0.02; done | socat - UDP4:echo:7';

/** A container and an administrator's host process, both on n1. */
export function streamPods(folder: string): object[] {
  const spec = { nodeSelector: { 'kubernetes.io/hostname': 'n1' }, terminationGracePeriodSeconds: 0 };
  const container = shell(`${session('psql', 'postgres')} >/out/psql 2>&1 & ${DATAGRAMS} >/out/udp 2>&1; wait`, {
    image: IMAGES.tools.name,
    volumeMounts: [{ name: 'out', mountPath: '/out' }],
  });
  const process = shell(`${session(PSQL, '127.0.0.1:$POSTGRES_SERVICE_PORT')} >${folder}/host-psql 2>&1`);
  const once = { ...spec, restartPolicy: 'Never' };
  return [
    podManifest('streams', [container], { ...once, volumes: [{ name: 'out', hostPath: { path: folder } }] }),
    podManifest('host-stream', [process], once),
  ];
}

/** The whole lines that a stream has written. */
export async function linesOf(folder: string, stream: (typeof STREAMS)[number]): Promise<string[]> {
  return (await readFile(join(folder, stream), 'utf8')).split('\n').slice(0, -1);
}
