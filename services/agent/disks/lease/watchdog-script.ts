/**
 * Shell functions that stop a volume's writers with no help from the agent or a container engine.
 *
 * `kill_runs MARKS` kills the processes that bear any of the marks, with their descendants. They are found afresh for
 * each signal, by a random id in their cgroup or their variables, so no saved process id is ever trusted.
 *
 * `stop_writes ID KIND PATH` makes every later write fail, whoever tries it, until the agent mounts the volume anew.
 * - A file system gets half a second to flush, and is shut down. The shell stands in it and compares devices, so that
 *   a folder with nothing mounted on it can never shut down the machine's own. It is thawed through the same
 *   descriptor, since frozen writers cannot die, and XFS opens nothing once it is shut down.
 * - `ID.stopped` is touched before and after, so the agent learns even of a shutdown that came late.
 */
const FUNCTIONS = `
values_of() { echo "$2" | tr , '\\n' | sed -n "s/^$1://p"; }
kill_families() {
  roots=$(cut -d / -f 3 | tr '\\n' ' '); [ -n "$roots" ] || return
  kill -s KILL $(cat /proc/[0-9]*/stat | awk -v roots="$roots" '
    BEGIN { count = split(roots, list); for (i = 1; i <= count; i++) found[list[i]] = 1 }
    /^[0-9]+ \\(/ { pid = $1; sub(/.*\\) /, ""); parent[pid] = $2; group[pid] = $3 }
    END {
      do {
        more = 0
        for (pid in parent)
          if (!(pid in found) && (parent[pid] in found || group[pid] in found)) more = found[pid] = 1
      } while (more)
      for (pid in found) if (pid in parent) print pid
    }')
  return 0
}
kill_runs() {
  cgroups=$(values_of cgroup "$1") ids=$(values_of variable "$1" | sed 's/^/^BERTH_[A-Z0-9_]*=/')
  for _ in 1 2 3 4 5 6 7 8; do
    left=
    [ -n "$cgroups" ] && grep -lF -e "$cgroups" /proc/[0-9]*/cgroup | kill_families && left=1
    [ -n "$ids" ] && grep -lz -e "$ids" /proc/[0-9]*/environ | kill_families && left=1
    [ -n "$left" ] || return 0
    sleep 0.02
  done
}
shut_down() (
  cd -P "$1" && inner=$(stat -c %d .) && outer=$(stat -c %d "\${1%/*}/") && [ "$inner" != "$outer" ] || exit
  sync -f . & flush=$!
  for _ in 1 2 3 4 5; do sleep 0.1; [ -d /proc/$flush ] || break; done
  xfs_io -x -r -c shutdown -c thaw .
)
stop_writes() {
  true >>"$1.stopped"
  if [ "$2" = block ]; then
    for loop in $(losetup --noheadings --output NAME --associated "$3"); do blockdev --setro "$loop"; done
  else shut_down "$3"; fi
  true >>"$1.stopped"
}
`;

/** Takes MARKS. */
export const KILL_RUNS = `${FUNCTIONS}kill_runs "$1"`;

/** Takes ID, KIND, PATH and MARKS, in the watchdog's folder. */
export const STOP_VOLUME = `${FUNCTIONS}stop_writes "$1" "$2" "$3" & kill_runs "$4"; wait`;

/**
 * Runs in its folder until the file `leases` is removed. That has a line for each volume, the earliest deadline first,
 * in hundredths of a second of /proc/uptime, which counts suspend. A deadline is absolute, so one that a frozen agent
 * writes late extends nothing. An earlier release's watchdog may be reading it, so its format must not change.
 *
 * - `alive` is a FIFO that it holds open, as a host process's shim does.
 * - All work is done in the background, so a hung disk holds up no other volume.
 * - Runs are looked for again every two seconds, since an engine may start one late.
 * - After SIGTERM it stays until the last lease has run out.
 */
export const WATCHDOG = `${FUNCTIONS}
leaving= ticks=0 sweep=none
trap '' HUP INT QUIT USR1 USR2
trap leaving=1 TERM
echo -1000 >/proc/self/oom_score_adj
renice -n -20 $$
[ -z "$1" ] || echo $$ >"$1/cgroup.procs"
[ -p alive ] || mkfifo -m 600 alive || exit
exec 4<>alive
while [ -e leases ]; do
  read -r now _ </proc/uptime
  now=\${now%.*}\${now#*.} runs= fresh= pending=
  while read -r deadline id _ kind marks path; do
    [ "$deadline" -gt "$now" ] && pending=1 && break
    runs=$runs,$marks
    [ -e "$id.stopped" ] && continue
    fresh=1
    (exec 4>&-; stop_writes "$id" "$kind" "$path") &
  done <leases
  ticks=$(((ticks + 1) % 8))
  [ $ticks = 0 ] && [ ! -d /proc/$sweep ] && fresh=1
  case $fresh$runs in 1*:*) (exec 4>&-; kill_runs "$runs") & sweep=$! ;; esac
  [ -n "$leaving" ] && [ -z "$pending" ] && break
  sleep 0.25 4>&-
done
`;
