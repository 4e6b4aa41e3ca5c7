// The shell scripts that run, probe, dump and load each type of add-on. They are POSIX shell, the same in a container
// and on a node. `serve`, `ping` and `stop` are part of the add-on's pod template, so a change to one restarts those
// add-ons. The password is never an argument, which any user could read in `ps`.

export interface AddonScripts {
  /** Prepares the data, sets the password and execs the server. The add-on's arguments are "$@". */
  readonly serve: string;
  /** Succeeds once the server answers queries. */
  readonly ping?: string;
  /** Runs before SIGTERM. */
  readonly stop?: string;
  /** Writes all of the data to standard output. */
  readonly dump?: string;
  /** Loads a dump from standard input. $1 is its size in bytes. */
  readonly load?: string;
  /** True if a loaded dump takes effect only when the server restarts. */
  readonly loadNeedsRestart?: boolean;
}

export const ADDON_USER = 'berth';
export const ADDON_DATABASE = 'berth';

/** `$as` runs a command as an unprivileged user, if the script runs as root and that user can reach the data. */
const COMMON = `
set -eu
umask 077
PATH=$PATH:/usr/sbin:/usr/local/sbin
fail() { echo "$1" >&2; exit 1; }
need() { for name do command -v "$name" && return; done; fail "$1 is not installed on this node"; }
as_nobody='setpriv --reuid=65534 --regid=65534 --clear-groups --'
as=
[ "$(id -u)" != 0 ] || as=$as_nobody
$as true 2>/dev/null || as=`;

/** Each type has its own folder, so an add-on that reuses the name of one of another type never misreads its data. */
const WITH_DATA = `${COMMON}
cd -P "\${BERTH_VOLUME_DATA:-/data}"
$as test -w "$PWD" || as=
data=$PWD/$ADDON_TYPE
$as mkdir -p "$data"
cd "$data"
save() { $as sh -c 'cat >"$0"' "$1"; }`;

/** Checks the upload's size, so that nothing is loaded from a dump that was cut short in transit. */
const RECEIVE = `
trap 'rm -f upload' EXIT
save upload
[ $(wc -c <upload) -eq "$1" ] || fail "the dump was cut short"`;

/** Checks the dump's closing line. A dump that its tool never finished would load in part, without an error. */
const checkEnding = (first: string, last: string): string => `
if head -n 5 upload | grep -aqE '^-- ${first}' && ! grep -aq '^-- ${last}' upload; then
  fail 'the file is cut short: it lacks the line "${last}" that ends a dump'
fi`;

const REDIS = `${WITH_DATA}
export REDISCLI_AUTH="$ADDON_PASSWORD"
ask() { redis-cli -h "$ADDON_HOST" -p "$PORT" "$@"; }`;

const redis: AddonScripts = {
  // Redis accepts an RDB file under the name of its old single-file log, and converts it. That is how an import loads.
  serve: `${REDIS}
server=$(need redis-server valkey-server)
if [ -f import.rdb ]; then rm -rf appendonlydir dump.rdb; mv import.rdb appendonly.aof; fi
save redis.conf <<END
bind $ADDON_LISTEN
port $PORT
requirepass $ADDON_PASSWORD
databases 1
appendonly yes
maxmemory \${ADDON_CACHE_MB:-0}mb
END
exec $as "$server" ./redis.conf "$@"`,
  ping: `${REDIS}
[ "$(ask ping)" = PONG ]`,
  dump: `${REDIS}
file=$(mktemp export.XXXXXX)
trap 'rm -f "$file"' EXIT
said=$(ask --rdb "$file" 2>&1) || fail "$said"
cat "$file"`,
  load: `${REDIS}${RECEIVE}
redis-check-rdb upload >/dev/null 2>&1 || fail "that is not a snapshot that this Redis can read"
mv upload import.rdb`,
  loadNeedsRestart: true,
};

const memcached: AddonScripts = {
  serve: `${COMMON}
server=$(need memcached)
exec $as "$server" -u root -l "$ADDON_LISTEN" -p "$PORT" -U 0 -m "\${ADDON_CACHE_MB:-64}" "$@"`,
};

const MYSQL = `${WITH_DATA}
export MYSQL_PWD="$ADDON_PASSWORD"
ask() { program=$1; shift; "$program" --no-defaults --protocol=tcp -h "$ADDON_HOST" -P "$PORT" -u ${ADDON_USER} "$@" ${ADDON_DATABASE}; }`;

const MYSQL_DUMP =
  'ask "$(need mariadb-dump mysqldump)" --single-transaction --routines --events --no-tablespaces --hex-blob';

const mysql: AddonScripts = {
  serve: `${MYSQL}
server=$(need mariadbd mysqld)
unset MYSQL_PWD
base=\${server%/*/*}
user=
[ "$($as id -u)" != 0 ] || user=--user=root
if [ ! -d files ]; then
  rm -rf new
  case $server in
    *mariadbd) $as mariadb-install-db --no-defaults --basedir="$base" --datadir="$data/new" --skip-test-db --skip-name-resolve $user >/dev/null ;;
    *) $as "$server" --no-defaults --initialize-insecure --datadir="$data/new" $user ;;
  esac
  mv new files
fi
save start.sql <<END
CREATE DATABASE IF NOT EXISTS ${ADDON_DATABASE} CHARACTER SET utf8mb4;
CREATE USER IF NOT EXISTS '${ADDON_USER}'@'%' IDENTIFIED BY '$ADDON_PASSWORD';
ALTER USER '${ADDON_USER}'@'%' IDENTIFIED BY '$ADDON_PASSWORD';
GRANT ALL ON ${ADDON_DATABASE}.* TO '${ADDON_USER}'@'%';
END
exec $as "$server" --no-defaults --basedir="$base" --datadir="$data/files" --init-file="$data/start.sql" $user \\
  --bind-address="$ADDON_LISTEN" --port="$PORT" --socket=mysql.sock --skip-name-resolve --max-connections=128 "$@"`,
  ping: `${MYSQL}
ask "$(need mariadb mysql)" -e 'SELECT 1' >/dev/null`,
  dump: `${MYSQL}
${MYSQL_DUMP}`,
  // MySQL cannot undo a DROP TABLE, so the database is saved first.
  load: `${MYSQL}${RECEIVE}${checkEnding('(MariaDB|MySQL) dump', 'Dump completed')}
run() { ask "$(need mariadb mysql)" --default-character-set=utf8mb4; }
before=$(mktemp before-import.XXXXXX)
${MYSQL_DUMP} --add-drop-database --databases >"$before" || { rm "$before"; fail "the present data could not be saved first"; }
if run <upload; then rm "$before"; exit; fi
run <"$before" || fail "the import stopped midway; the earlier data is in $ADDON_TYPE/$before on the volume"
rm "$before"
fail "the database is as it was before the import"`,
};

/** Debian keeps each major version apart and off the PATH. Only the version that made the data can read it. */
const POSTGRES = `${WITH_DATA}
version=$(cat files/PG_VERSION 2>/dev/null || { ls /usr/lib/postgresql 2>/dev/null || :; } | sort -n | tail -n 1)
command -v initdb >/dev/null || PATH=/usr/lib/postgresql/$version/bin:$PATH
export PGHOST="$ADDON_HOST" PGPORT="$PORT" PGUSER=${ADDON_USER} PGDATABASE=${ADDON_DATABASE} PGPASSWORD="$ADDON_PASSWORD"`;

const postgres: AddonScripts = {
  // Postgres refuses to run as root. If only root may enter the folders above the data, Postgres gets the data folder
  // as an open file descriptor. Docker gives a container's user no name, which initdb needs, so the official image's
  // nss_wrapper supplies one.
  serve: `${POSTGRES}
server=$(need postgres)
if [ "$($as id -u)" = 0 ]; then
  chown 65534:65534 .
  exec 9<.
  as=$as_nobody data=/proc/self/fd/9
fi
if ! $as id -un >/dev/null 2>&1; then
  echo "postgres:x:$(id -u):$(id -g)::$data:/bin/sh" >passwd
  echo "postgres:x:$(id -g):" >group
  export LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD="$data/passwd" NSS_WRAPPER_GROUP="$data/group"
fi
run() { $as "$server" --single -D "$data/$1" -c exit_on_error=on -c log_min_error_statement=panic -c log_statement=none postgres >/dev/null; }
if [ ! -d files ]; then
  rm -rf new
  $as initdb -D "$data/new" -U postgres -E UTF8 --locale=C -A reject >/dev/null
  echo 'host all all all scram-sha-256' | save new/pg_hba.conf
  printf '%s\\n' 'CREATE ROLE ${ADDON_USER} LOGIN CREATEDB' 'CREATE DATABASE ${ADDON_DATABASE} OWNER ${ADDON_USER}' | run new
  mv new files
fi
run files <<END
SET password_encryption = 'scram-sha-256'; ALTER ROLE ${ADDON_USER} PASSWORD '$ADDON_PASSWORD'
END
exec $as "$server" -D "$data/files" -h "$ADDON_LISTEN" -p "$PORT" -k '' "$@"`,
  ping: `${POSTGRES}
pg_isready -q`,
  // Sends SIGINT, since at SIGTERM Postgres would wait for every client to hang up.
  stop: `${POSTGRES}
$as sh -c 'kill -INT "$0"' "$(head -n 1 files/postmaster.pid)"`,
  dump: `${POSTGRES}
pg_dump --clean --if-exists --no-owner --no-privileges`,
  load: `${POSTGRES}${RECEIVE}${checkEnding('PostgreSQL database dump', 'PostgreSQL database dump complete')}
psql -X -q -o /dev/null -v ON_ERROR_STOP=1 --single-transaction -f upload`,
};

/** By type. A generic add-on has none, and runs its image's own command. */
export const addonScripts: ReadonlyMap<string, AddonScripts> = new Map(
  Object.entries({ redis, memcached, mysql, postgres }),
);

export const shell = (script: string, ...args: string[]): string[] => ['sh', '-c', script, 'addon', ...args];
