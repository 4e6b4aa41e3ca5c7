import { type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../../context.ts';

/** Calls `requeue` for each object of a kind whose Plan may have changed, or whose namespace has just become known. */
export function onPlanChange(term: Term, context: ControllerContext, kind: Kind, requeue: (key: string) => void): void {
  function requeueUnder(prefix: string): void {
    for (const key of context.informer(kind).items.keys()) if (key.startsWith(prefix)) requeue(key);
  }
  context.informer(kinds.Plan).onChange(() => requeueUnder(''), term.signal);
  context.informer(kinds.Namespace).onChange((name, next, previous) => {
    if (next && (!previous || next.spec?.plan !== previous.spec?.plan)) requeueUnder(`${name}/`);
  }, term.signal);
}
