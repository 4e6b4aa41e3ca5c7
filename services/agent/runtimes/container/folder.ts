import { join } from 'node:path';
import type { PodIdentity } from '../runtime.ts';

/** Made before the pod's first container, so a pod without it has nothing in the engine. */
export function ownFolderOf(pod: PodIdentity): string {
  return join(pod.folder, 'container');
}
