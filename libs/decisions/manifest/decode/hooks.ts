import { quote } from '../../../basics/text/wording.ts';
import type { Field } from '../../../model/resources/field.ts';
import { childOf, type Tree, textOf } from '../yaml/tree.ts';

/** For each hook annotation of Helm and Argo CD, the events that an apply counts as. */
const APPLIED_ON = new Map([
  ['helm.sh/hook', /^((pre|post)-(install|upgrade)|crd-install)$/i],
  ['argocd.argoproj.io/hook', /^(pre|post)?sync$/i],
]);

export function isHook(annotations: Readonly<Record<string, string>>): boolean {
  return [...APPLIED_ON.keys()].some((key) => annotations[key]);
}

/** Warns and returns false for a hook that is meant for another event, such as a deletion, a rollback or a test. */
export function checkHooks(object: Tree, kind: string, root: Field): boolean {
  for (const [key, applied] of APPLIED_ON) {
    const occasions = textOf(childOf(childOf(childOf(object, 'metadata'), 'annotations'), key)).trim();
    if (occasions === '') continue;
    const field = root.at('metadata.annotations').item(key);
    if (!occasions.split(',').some((occasion) => applied.test(occasion.trim()))) {
      field.warn(`the object is skipped, since it is a hook for ${quote(occasions)} and not for an install or upgrade`);
      return false;
    }
    if (kind === 'Job' || kind === 'Pod') field.warn('this hook runs along with the other objects, in no order');
  }
  return true;
}
