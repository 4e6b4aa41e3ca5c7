import type { AnyObject } from '../../../libs/model/resources/kinds.ts';
import { hasSameSpec } from '../../../libs/model/resources/metadata.ts';
import type { Informer } from '../../../libs/transport/feed/informer.ts';
import { createTaskQueue, type TaskQueue, type TaskQueueOptions } from '../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';

interface KeyQueueOptions extends Pick<TaskQueueOptions, 'handle' | 'workers'> {
  /** Labels the queue's logs and metrics. */
  readonly name: string;
  /** For a controller that sets its own pace, and that its own status writes must not wake. */
  readonly onlySpecChanges?: boolean;
}

/** Runs a queue that gets the key of each of the informer's objects now, and again whenever that object changes. */
export function startKeyQueue<Item extends AnyObject>(
  term: Term,
  informer: Informer<Item>,
  { name, onlySpecChanges, ...options }: KeyQueueOptions,
): TaskQueue {
  const queue = createTaskQueue({ ...options, log: term.log.child({ controller: name }) });
  for (const key of informer.items.keys()) queue.add(key);
  informer.onChange((key, next, previous) => {
    if (!onlySpecChanges || !hasSameSpec(next, previous)) queue.add(key);
  }, term.signal);
  term.addRunnable(name, queue);
  return queue;
}
