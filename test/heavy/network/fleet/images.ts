import { mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import { projectRoot, unpackProgram } from '../../../support/programs.ts';
import type { Engine } from '../../containers/engine.ts';
import { run } from '../../containers/isolation.ts';

/** Where .ci/suites/network-fleet.sh unpacks Debian's packages. */
const POSTGRES = join(projectRoot, '.cache', 'postgresql-15');
const POSTGRES_PROGRAMS = '/usr/lib/postgresql/15/bin';
export const PSQL = join(POSTGRES, POSTGRES_PROGRAMS, 'psql');

export interface Recipe {
  readonly name: string;
  /** By path in the image, a file or folder of this machine. */
  files(): Record<string, string>;
}

const ofPostgres = (...paths: string[]) => Object.fromEntries(paths.map((path) => [path, join(POSTGRES, path)]));

/** Debian's programs, under the names that the manifests use. */
export const IMAGES = {
  redis: {
    name: 'docker.io/library/redis:7-alpine',
    // One program is the server and the checker, and acts by its name.
    files: () => ({ '/bin/redis-server': '/usr/bin/redis-check-rdb', '/bin/redis-cli': '/usr/bin/redis-cli' }),
  },
  etcd: {
    name: 'quay.io/coreos/etcd:v3.5.17',
    files: () => ({ '/bin/etcd': unpackProgram('etcd-server', 'usr/bin/etcd') }),
  },
  nats: {
    name: 'docker.io/library/nats:2.10-alpine',
    files: () => ({ '/bin/nats-server': unpackProgram('nats-server', 'usr/sbin/nats-server') }),
  },
  postgres: {
    name: 'localhost/postgres:15',
    files: () => ({
      ...ofPostgres(`${POSTGRES_PROGRAMS}/initdb`, `${POSTGRES_PROGRAMS}/postgres`, '/usr/share/postgresql/15'),
      ...ofPostgres('/usr/lib/postgresql/15/lib/plpgsql.so', '/usr/lib/postgresql/15/lib/dict_snowball.so'),
      '/usr/share/zoneinfo/UTC': '/usr/share/zoneinfo/UTC',
    }),
  },
  tools: {
    name: 'localhost/tools:1',
    files: () => ({ '/bin/psql': PSQL, '/bin/redis-cli': '/usr/bin/redis-cli', '/bin/socat': '/usr/bin/socat' }),
  },
  busybox: { name: 'localhost/busybox:1', files: () => ({}) },
} satisfies Record<string, Recipe>;

/** Packs busybox, the given files and the libraries that they load. */
const ASSEMBLE = `
root=$1; shift
mkdir "$root/bin" "$root/etc"; mkdir -m 1777 "$root/tmp"; chmod 755 "$root"
cp /bin/busybox "$root/bin/"
chroot "$root" /bin/busybox --install -s /bin
printf '%s\\n' root:x:0:0::/:/bin/sh postgres:x:999:999::/tmp:/bin/sh >"$root/etc/passwd"
for pair; do
  path=$root\${pair%%=*} source=\${pair#*=}
  mkdir -p "\${path%/*}"
  cp -RL "$source" "$path"
  [ -d "$source" ] || ldd "$source" | grep -o '\\s/[^ ]*' | xargs -r cp -nL --parents -t "$root"
done
tar -C "$root" -cf "$root.tar" .`;

/** Makes the image once, in `folder`, and gives it to each engine. */
export async function provideImage(folder: string, { name, files }: Recipe, engines: readonly Engine[]): Promise<void> {
  const root = await mkdtemp(join(folder, 'image-'));
  await run(['sh', '-euc', ASSEMBLE, 'sh', root, ...Object.entries(files()).map((pair) => pair.join('='))]);
  const path = `ENV PATH=/bin:${POSTGRES_PROGRAMS}`;
  await Promise.all(engines.map((engine) => engine.cli('import', '-c', path, `${root}.tar`, name)));
}
