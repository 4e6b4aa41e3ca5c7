import { Action, type TransactionResult } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { createScope, untilAborted } from '../../../libs/basics/async/wait.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { checkNamespace, uncheckedNamespaces } from '../../../libs/model/resources/open-namespaces.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { Caches } from '../caches.ts';

/**
 * Commits under the term's fence, and resolves to true if every transaction was applied. Empty transactions are
 * skipped, and one that creates an object is applied only while its namespace is open. Whatever the result, the caches
 * by then hold what was written and whatever it conflicted with.
 */
export type FencedCommit = (transactions: readonly Transaction[]) => Promise<boolean>;

/** Calls made in one turn of the event loop share one request to storage. */
export function createCommit(term: Term, store: Store, caches: Caches): FencedCommit {
  let gathering: { transactions: Transaction[]; results: Promise<TransactionResult[]> } | undefined;

  /** Waits for the caches to hold what was written. A transaction without a result may or may not have been applied. */
  async function readBack(transactions: readonly Transaction[], results: readonly TransactionResult[]): Promise<void> {
    const written = new Map<string, bigint>();
    const doubtful = new Set<string>();
    for (const [index, transaction] of transactions.entries()) {
      const revision = results[index]?.revision;
      for (const { collection, action } of transaction) {
        if (!revision) doubtful.add(collection);
        else if (action !== Action.UNSPECIFIED && revision > (written.get(collection) ?? 0n)) {
          written.set(collection, revision);
        }
      }
    }
    const caughtUp = Promise.all([
      ...[...written].map(([collection, revision]) => caches.followerOf(collection)?.reach(revision)),
      ...[...doubtful].map((collection) => caches.followerOf(collection)?.catchUp()),
    ]);
    const waiting = createScope(term.signal);
    await Promise.race([caughtUp, untilAborted(waiting.signal)]).finally(() => waiting.abort('over'));
  }

  async function send(transactions: readonly Transaction[]): Promise<TransactionResult[]> {
    await new Promise(setImmediate);
    gathering = undefined;
    let results: TransactionResult[] = [];
    try {
      results = await store.commit(transactions, term.fence);
      return results;
    } finally {
      await readBack(transactions, results);
    }
  }

  function guarded(transaction: Transaction): Transaction {
    const { items } = caches.informer(kinds.Namespace);
    return [...transaction, ...uncheckedNamespaces(transaction).map((name) => checkNamespace(name, items.get(name)))];
  }

  return async (given) => {
    const own = given.filter((transaction) => transaction.length > 0);
    if (own.length === 0) return true;
    if (gathering === undefined) {
      const transactions: Transaction[] = [];
      gathering = { transactions, results: send(transactions) };
    }
    const { transactions, results } = gathering;
    const first = transactions.length;
    for (const transaction of own) transactions.push(guarded(transaction));
    return (await results).slice(first, first + own.length).every(({ revision }) => revision > 0n);
  };
}
