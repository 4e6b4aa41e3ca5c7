import { posix } from 'node:path';
import { text } from 'node:stream/consumers';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { SentFile } from '../../../gen/berth/v1/pod_service_pb.ts';
import { BerthError, invalid } from '../../../libs/basics/errors/berth-error.ts';
import { quote } from '../../../libs/basics/text/wording.ts';
import { volumeFilesOf } from '../../../libs/model/pods/volume-files.ts';
import { type Instance, runtimeNameOf, variableName } from '../runtimes/runtime.ts';
import { isWithin } from '../system/paths.ts';

/**
 * Runs inside the container, so it has the container's user and view of the disk, never the agent's. Every value
 * arrives as an argument. The script enters one folder at a time so that it can refuse links, which in a host process
 * may lead anywhere on the machine. The draft starts as a copy of the existing file, to keep its owner and mode, in a
 * folder that nobody else can enter.
 */
const SCRIPT = `
PATH=$PATH:/usr/bin:/bin variable=$1 start=$2 links=$3 name=$4 mode=$5 size=$6
shift 6
fail() { printf '%s\\n' "$1" >&2; exit 1; }
[ -z "$variable" ] || start=$(printenv "$variable") || fail "$variable is not set"
cd -P "$start" || exit
for folder do
  [ "$links" = follow ] || [ ! -L "./$folder" ] || fail "$folder is a link, which could lead out of the pod"
  [ -d "./$folder" ] || mkdir "./$folder" || exit
  cd -P "./$folder" || exit
done
[ ! -d "./$name" ] || fail "$name is a folder"
drafts=./.berth-part.$$
part=$drafts/part
(umask 077; mkdir "$drafts") || exit
trap 'rm -rf "$drafts"' EXIT
if [ -f "./$name" ]; then
  cp -p "./$name" "$part" || exit
  [ -w "$part" ] || { chmod u+w "$part" && mode=\${mode:-u-w}; }
else
  mode=\${mode:-644}
fi
cat >"$part" || exit
[ $(wc -c <"$part") -eq "$size" ] || fail "the content was cut short"
[ -z "$mode" ] || chmod "$mode" "$part" || exit
mv -f "$part" "./$name"`;

/** Where the script starts from, and the names that lead from there to the file. */
export interface FileDestination {
  /** The variable that holds the starting folder, when that is a host process's volume. */
  readonly variable: string;
  readonly start: '.' | '/';
  readonly followLinks: boolean;
  readonly names: readonly string[];
}

export function fileDestinationOf(spec: PodSpec, containerName: string, path: string): FileDestination {
  const refuse = (reason: string): never => invalid(`cannot write ${quote(path)}: ${reason}`);
  const namesOf = (text: string): string[] => text.split('/').filter((name) => name !== '' && name !== '.');
  if (namesOf(path).includes('..')) refuse('".." could lead out of the pod');
  const container =
    [...spec.containers, ...spec.initContainers].find(({ name }) => name === containerName) ??
    refuse('the pod has no such container');
  const absolute = posix.isAbsolute(path);
  const whole = absolute ? path : posix.join('/', container.workingDir, path);
  const mount = container.volumeMounts
    .filter(({ mountPath }) => isWithin(mountPath, whole))
    .sort((a, b) => b.mountPath.length - a.mountPath.length)[0];
  if (runtimeNameOf(container) === 'container') {
    return { variable: '', start: absolute ? '/' : '.', followLinks: true, names: namesOf(path) };
  }

  if (mount === undefined) {
    if (absolute) refuse("it is in none of the host process's volumes; use a path relative to its working directory");
    return { variable: '', start: '.', followLinks: false, names: namesOf(path) };
  }
  // Checked here because, without a mount namespace, nothing else enforces it.
  const volume = spec.volumes.find(({ name }) => name === mount.name);
  if (mount.readOnly || (volume && volumeFilesOf(volume))) {
    refuse(`volume ${mount.name} is read-only`);
  }
  const names = namesOf(posix.relative(mount.mountPath, whole));
  if (names.length === 0) refuse(`volume ${mount.name} is mounted there`);
  // The variable leads to a volume's first mount, which is the same folder only if the subPaths agree.
  if (container.volumeMounts.find(({ name }) => name === mount.name)?.subPath !== mount.subPath) {
    refuse(`volume ${mount.name} is mounted more than once, and only its first subPath can be written`);
  }
  return { variable: `BERTH_VOLUME_${variableName(mount.name)}`, start: '.', followLinks: false, names };
}

/** Puts a file in a running container. A reader sees the old content or the new, never a part. */
export async function writeFileInContainer(
  { spec, container, instance }: { spec: PodSpec; container: string; instance: Instance },
  { path, content, mode }: SentFile,
  signal: AbortSignal,
): Promise<void> {
  const { variable, start, followLinks, names } = fileDestinationOf(spec, container, path);
  const file = [names.at(-1) ?? '', mode?.toString(8) ?? '', String(content.length)];
  const values = [variable, start, followLinks ? 'follow' : 'refuse', ...file, ...names.slice(0, -1)];
  const session = await instance.exec(['/bin/sh', '-c', SCRIPT, 'berth', ...values], { stdin: true, signal });
  session.stdin?.end(content);
  const [out, err, code] = await Promise.all([text(session.stdout), text(session.stderr), session.exitCode]);
  if (code === 0) return;
  const reason = (err || out).trim().slice(0, 1_000) || `/bin/sh exited with code ${code}`;
  throw new BerthError('FailedPrecondition', `cannot write ${quote(path)}: ${reason}`);
}
