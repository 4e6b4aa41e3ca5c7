import { create } from '@bufbuild/protobuf';
import { type StatefulSet, type StatefulSetSpec, UpdateStrategySchema } from '../../../../gen/berth/v1/workload_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { requestedBytes } from '../../../model/volumes/claims.ts';
import { copiesAskedBy } from '../../../model/volumes/replication.ts';
import { admitClaimTemplate, sameButForSize } from '../../admission/claims.ts';
import { checkCopiesAnnotation } from '../../admission/copies.ts';
import { checkName, checkOptionalName, nameForms } from '../../admission/names.ts';
import { confineClaim } from '../../admission/tenant-limits.ts';
import { checkChoice, checkRange, createUniqueCheck, IMMUTABLE } from '../../admission/values.ts';
import { admitReplicas, admitStrategy, admitWorkload, refuseDeploymentOptions } from '../../admission/workloads.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import type { Draft } from '../requests.ts';
import { type ClaimDraft, checkCopiesAgainstClasses } from './claim-copies.ts';
import { rollingWorkload } from './rolling-workload.ts';

/** Gives the names of the volumes that the templates add to each pod. */
function admitClaimTemplates(spec: StatefulSetSpec, field: Field, before: StatefulSetSpec | undefined): string[] {
  const names = spec.volumeClaimTemplates.map((template) => metaOf(template).name);
  const checkUnique = createUniqueCheck();
  field.each('volumeClaimTemplates', spec.volumeClaimTemplates, (template, item) => {
    const { name } = metaOf(template);
    checkName(name, item.at('metadata.name'), nameForms.label);
    checkUnique(name, item.at('metadata.name'));
    const stored = before?.volumeClaimTemplates.find((each) => metaOf(each).name === name);
    const earlier = stored?.spec;
    checkCopiesAnnotation(template, item, { before: stored });
    if (stored && copiesAskedBy(template) !== copiesAskedBy(stored))
      item.at('metadata.annotations').warn('the new number of copies is for new claims; see "berth volume copies"');
    if (!admitClaimTemplate(template, item) || !template.spec || !earlier) return;
    if (!sameButForSize(template.spec, earlier)) item.at('spec').refuse(`${IMMUTABLE}. Only the size can change`);
    else if (requestedBytes(template.spec) !== requestedBytes(earlier)) {
      item.at('spec.resources').warn('the new size is for new claims; to grow an existing one, change that claim');
    }
  });
  if (before && names.join() !== before.volumeClaimTemplates.map((each) => metaOf(each).name).join()) {
    field.at('volumeClaimTemplates').refuse(IMMUTABLE);
  }
  return names;
}

function admitStatefulSet(spec: StatefulSetSpec, field: Field, existing: StatefulSet | undefined): void {
  const addedVolumeNames = admitClaimTemplates(spec, field, existing?.spec);
  admitWorkload(spec, field, addedVolumeNames);
  admitReplicas(spec, field, existing?.spec);
  checkOptionalName(spec.serviceName, field.at('serviceName'), nameForms.label);
  spec.podManagementPolicy ||= 'OrderedReady';
  checkChoice(spec.podManagementPolicy, field.at('podManagementPolicy'), ['OrderedReady', 'Parallel']);
  spec.updateStrategy ??= create(UpdateStrategySchema);
  const strategy = field.at('updateStrategy');
  const defaults = { otherType: 'OnDelete', maxUnavailable: '1', maxSurge: '' };
  const update = admitStrategy(spec.updateStrategy, strategy, defaults);
  refuseDeploymentOptions(spec.updateStrategy, strategy);
  checkRange(update?.partition, strategy.at('rollingUpdate.partition'), 0);
  if (update?.maxSurge) strategy.at('rollingUpdate.maxSurge').refuse('is not allowed: a replica never runs twice');
}

function templatesOf({ object, existing, root }: Draft<StatefulSet>): ClaimDraft[] {
  return (object.spec?.volumeClaimTemplates ?? []).map((template, index) => ({
    object: template,
    existing: existing?.spec?.volumeClaimTemplates[index],
    root: root.at('spec.volumeClaimTemplates').item(index),
  }));
}

export const statefulSetDefinition = defineKind(kinds.StatefulSet, {
  ...rollingWorkload,
  nameForm: nameForms.label,
  admitSpec: admitStatefulSet,
  admitInCluster: (drafts, request) => checkCopiesAgainstClasses(drafts.flatMap(templatesOf), request),
  immutable: ['spec.selector', 'spec.serviceName', 'spec.podManagementPolicy'],
  roles: TENANTS_WRITE,
  confine(draft, plan) {
    const { namespace } = metaOf(draft.object);
    for (const { object, existing, root } of templatesOf(draft))
      confineClaim(object, root, { namespace, plan, existing });
  },
});
