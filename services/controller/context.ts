import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import type { EventRecorder } from '../../libs/model/resources/event-recorder.ts';
import { type AnyObject, kindOf } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import type { Store } from '../../libs/transport/store/store.ts';
import type { Caches } from './caches.ts';
import type { FencedCommit } from './reconcile/commit.ts';
import type { settings } from './settings.ts';

/** What every controller is given. It lasts for one term. */
export interface ControllerContext extends Omit<Caches, 'all' | 'followerOf'> {
  readonly bus: Bus;
  readonly store: Store;
  readonly settings: ValuesOf<typeof settings>;
  readonly commit: FencedCommit;
  readonly record: EventRecorder;
}

/** The reference to an object that an event carries. */
export function about(object: AnyObject): Parameters<EventRecorder>[0]['about'] {
  const { namespace, name, uid } = metaOf(object);
  return { kind: kindOf(object).name, namespace, name, uid };
}
