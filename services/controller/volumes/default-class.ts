import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { defaultClassOf } from '../../../libs/model/volumes/classes.ts';
import { builtInClass } from '../../../libs/model/volumes/new-claims.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../context.ts';
import { startBatchWriter } from '../reconcile/batch-writer.ts';

/** A cluster without a default class gets the built-in one. To have none, mark that one as not the default. */
export function startDefaultClass(term: Term, context: ControllerContext): void {
  const classes = context.informer(kinds.StorageClass);

  function decide(): Transaction[] {
    const builtIn = builtInClass();
    const isNeeded = !classes.items.has(metaOf(builtIn).name) && !defaultClassOf(classes.items.values());
    return isNeeded ? [[putObject(builtIn)]] : [];
  }

  const markDirty = startBatchWriter(term, context.commit, { name: 'default class', decide });
  markDirty('');
  classes.onChange(markDirty, term.signal);
}
