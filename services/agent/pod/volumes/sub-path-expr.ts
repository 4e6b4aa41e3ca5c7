import type { Container, VolumeMount } from '../../../../gen/berth/v1/container_pb.ts';
import { configError } from '../config/downward.ts';
import { expand, referencesIn } from '../config/environment.ts';

function subPathOf({ name, subPathExpr }: VolumeMount, environment: ReadonlyMap<string, string>): string {
  // The expanded path is not shown, since a variable may hold a Secret.
  const refusal = (problem: string): Error => configError(`volume "${name}": subPathExpr "${subPathExpr}" ${problem}`);
  // Without the value, pods that were meant to have a folder each would share one.
  const missing = referencesIn(subPathExpr).find((variable) => !environment.get(variable));
  if (missing !== undefined) throw refusal(`has no value for ${missing}`);
  const path = expand(subPathExpr, environment);
  if (path.startsWith('/') || path.split('/').includes('..')) throw refusal('must give a relative path without ".."');
  return path;
}

/** Turns each subPathExpr into a subPath, which is then checked for links like any other. */
export function withSubPathsExpanded(container: Container, environment: ReadonlyMap<string, string>): Container {
  const volumeMounts = container.volumeMounts.map((mount) =>
    mount.subPathExpr === '' ? mount : { ...mount, subPath: subPathOf(mount, environment) },
  );
  return { ...container, volumeMounts };
}
