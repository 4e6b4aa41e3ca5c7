import type { BerthClient } from '../../libs/client/berth/client.ts';
import { type AnyObject, kinds } from '../../libs/model/resources/kinds.ts';
import { createChangePrinter, inReadingOrder, type OutputOptions } from '../output/objects.ts';
import { follow, withDeadline } from './follow.ts';
import { namespaceFor, type ObjectTarget, type ScopeOptions } from './targets.ts';

/** Prints the targets, then each change to them, until the process is stopped. */
export async function watchObjects(
  client: BerthClient,
  targets: readonly ObjectTarget[],
  options: ScopeOptions & OutputOptions & { keep?(object: AnyObject): boolean },
): Promise<void> {
  const print = createChangePrinter(options);
  async function watchOne({ kind, name }: ObjectTarget, signal: AbortSignal): Promise<void> {
    const filter = { namespace: namespaceFor(kind, options), labelSelector: options.selector, name, signal };
    for await (const changes of follow(client, kind, filter)) {
      // An event's expiry is no news.
      const news = changes.filter(({ removed }) => !(removed && kind === kinds.Event));
      const kept = news.filter(({ object }) => options.keep?.(object) ?? true);
      process.stdout.write(await print(inReadingOrder(kept, ({ object }) => object)));
    }
  }
  await withDeadline(0, (signal) => Promise.all(targets.map((target) => watchOne(target, signal))));
}
