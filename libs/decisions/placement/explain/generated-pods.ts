// Berth generates the pods of apps and add-ons and undoes edits to them, so advice must not say to edit the pod.
import { ADDON_LABEL } from '../../../model/apps/addon-types.ts';
import { APP_LABEL, PROCESS_LABEL } from '../../../model/apps/names.ts';
import type { NodeCheck, NodeFit } from '../check.ts';
import type { PlacementPod } from '../pod.ts';
import type { NodeState } from '../state/node-state.ts';

const isOfApp = ({ labels }: PlacementPod): boolean => APP_LABEL in labels && PROCESS_LABEL in labels;
const isBuild = ({ labels }: PlacementPod): boolean => labels[PROCESS_LABEL] === 'build';

/** The node whose engine builds an app's Dockerfile, or holds the image. It is the only constraint that an app's pod has. */
function imageNodeOf(pod: PlacementPod): string | undefined {
  const named = isOfApp(pod) ? pod.spec.constraints[0]?.value?.kind : undefined;
  return named?.case === 'stringValue' ? named.value : undefined;
}

/** The same check, with a summary and a remedy that the owner of an app or add-on can act on. */
export function rewordForOwner(pod: PlacementPod, check: NodeCheck<NodeState>): NodeCheck<NodeState> {
  if (!isOfApp(pod) && !(ADDON_LABEL in pod.labels)) return check;
  const imageNode = imageNodeOf(pod);
  if (check.reason === 'constraint' && imageNode) {
    const holder = `${imageNode}, which ${isBuild(pod) ? 'builds' : 'alone has'} the app's image`;
    return { ...check, summary: `other than ${holder}`, explain: () => ({ detail: `is not ${holder}`, remedy: '' }) };
  }
  return {
    ...check,
    explain(nodeState) {
      const { nodeRemedy, ...failure } = check.explain(nodeState);
      const smaller =
        failure.shortfall && nodeRemedy ? ` (or give the ${isOfApp(pod) ? 'app' : 'add-on'} a smaller plan)` : '';
      return { ...failure, remedy: nodeRemedy ? nodeRemedy + smaller : failure.remedy };
    },
  };
}

/** For a pod whose image is on one node only: that node's fit, if it exists, and another way to run the app. */
export function restrictToImageNode(
  pod: PlacementPod,
  fits: readonly NodeFit[],
): { fits: NodeFit[]; alternative: string } | undefined {
  const imageNode = imageNodeOf(pod);
  if (imageNode === undefined) return undefined;
  const own = fits.filter(({ node }) => node === imageNode);
  if (own[0]?.failures.length === 0) return { fits: own, alternative: '' };
  // A new build avoids a node that is offline, cordoned, tainted or without a runtime, but not one that is only full.
  const isUnusable = own.every(({ failures }) =>
    failures.some(({ reason }) => ['not-offering', 'cordoned', 'taint', 'runtime'].includes(reason)),
  );
  const [app, namespace] = [pod.labels[APP_LABEL], pod.namespace];
  const rebuild = `run "berth app deploy -a ${app} -n ${namespace}" in its code, to build it on another node`;
  const registry = 'give the cluster a --build-registry and deploy again, so that the image runs on any node';
  if (isUnusable) return { fits: own, alternative: rebuild };
  return { fits: own, alternative: isBuild(pod) ? '' : registry };
}
