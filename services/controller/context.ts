import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import type { EventRecorder, NewEvent } from '../../libs/model/resources/event-recorder.ts';
import { type AnyObject, kindOf } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import type { Store } from '../../libs/transport/store/store.ts';
import type { Caches } from './caches.ts';
import type { FencedCommit } from './reconcile/commit.ts';
import type { settings } from './settings.ts';

export type ControllerEvent = Omit<NewEvent, 'about'>;

/** What every controller is given. It lasts for one term. */
export interface ControllerContext extends Omit<Caches, 'all' | 'followerOf'> {
  readonly bus: Bus;
  readonly store: Store;
  readonly settings: ValuesOf<typeof settings>;
  readonly commit: FencedCommit;
  record(about: AnyObject, event: ControllerEvent): void;
}

export function recordingWith(recorder: EventRecorder): ControllerContext['record'] {
  return (object, event) => {
    const { namespace, name, uid } = metaOf(object);
    recorder({ ...event, about: { kind: kindOf(object).name, namespace, name, uid } });
  };
}
