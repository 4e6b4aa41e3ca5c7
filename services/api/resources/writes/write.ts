// The one path of every apply, create, update and patch: admit, plan, commit.

import { ApplyOutcome } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { storageOf } from '../../../../libs/decisions/kinds/definitions.ts';
import { isRefused, type WriteVerb } from '../../../../libs/decisions/kinds/requests.ts';
import type { FieldProblem } from '../../../../libs/model/resources/field.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { fenceAccess } from '../../auth/access.ts';
import type { Caller } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { backOff } from '../conflicts.ts';
import { checkBatchSize } from '../limits.ts';
import { describeLocated, notFound } from '../lookup.ts';
import { namespaceNameOf } from '../tenancy/namespaces.ts';
import { type AdmittedDraft, admitWrite, type Submission } from './admission.ts';
import { commitDrafts, type PlannedDraft, resizePods, type WriteOptions } from './commit.ts';
import { planWrite } from './plan.ts';
import { checkApplyPreconditions, checkPreconditions } from './preconditions.ts';

/** Each with the position of its object in the request. */
export function problemsOf(drafts: readonly AdmittedDraft[]): (FieldProblem & { index: number })[] {
  return drafts.flatMap(({ index, root }) => root.problems.map((problem) => ({ index, ...problem })));
}

/** What each verb requires of the stored object. Returns the checks that hold the commit to it. */
function checkStored(verb: WriteVerb, draft: PlannedDraft): Transaction {
  const { kind, object, stored, plan } = draft;
  if (verb === 'apply') {
    // A status update outdates a saved copy within moments. One that would change nothing cannot overwrite anything.
    if (plan?.outcome !== ApplyOutcome.UNCHANGED) checkApplyPreconditions(draft, metaOf(object), stored);
    return [];
  }
  if (verb === 'create') {
    if (stored) throw new BerthError('AlreadyExists', `${describeLocated(draft)} already exists`);
    return [];
  }
  if (stored === undefined) throw notFound(draft);
  checkPreconditions(draft, metaOf(object), stored);
  return storageOf(kind).checkVersion(stored);
}

/**
 * Everything is checked before anything is stored. A request that fits one transaction lands at once. A larger one lands
 * in several, and a part that loses a race with another writer is admitted and planned again.
 */
export async function write(
  api: Api,
  caller: Caller,
  verb: WriteVerb,
  submissions: readonly Submission[],
  options: WriteOptions,
): Promise<PlannedDraft[]> {
  checkBatchSize(submissions.length);
  if (options.fence) await api.authorizeAll(caller, fenceAccess(options.fence));
  const latest: PlannedDraft[] = [];

  /** Returns the submissions that lost a race. */
  async function attempt(remaining: readonly Submission[]): Promise<Submission[]> {
    const admitted = await admitWrite(api, caller, verb, remaining);
    const drafts = admitted.drafts.map((draft) => ({ ...draft, plan: planWrite(draft, caller.subject) }));
    for (const draft of drafts) {
      draft.guards.push(...checkStored(verb, draft));
      latest[draft.index] = draft;
    }
    if (!isRefused(drafts)) await resizePods(api, drafts, options);
    if (isRefused(drafts) || options.dryRun) return [];
    const lost = await commitDrafts(api.store, drafts, admitted.namespaces, options);
    return lost.flatMap(({ index }) => submissions[index] ?? []);
  }

  let [tried, lost] = [submissions, await attempt(submissions)];
  for (let stalls = 0; lost[0] !== undefined; ) {
    if (lost.length === tried.length) await backOff(++stalls, lost[0]);
    tried = lost;
    lost = await api.retries.run(namespaceNameOf(lost[0]), () => attempt(tried));
  }
  return latest;
}
