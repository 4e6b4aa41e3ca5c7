import { create, equals } from '@bufbuild/protobuf';
import { PodTemplateSpecSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import { type Deployment, type DeploymentSpec, UpdateStrategySchema } from '../../../../gen/berth/v1/workload_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { nameForms } from '../../admission/names.ts';
import { admitReplicas, admitStrategy, admitWorkload, refusePartition } from '../../admission/workloads.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import { rollingWorkload } from './rolling-workload.ts';

const DEFAULT_PROGRESS_DEADLINE_SECONDS = 600;

/** A percentage of unavailable pods rounds down, which can leave an update without a first step. */
function checkRounding(spec: DeploymentSpec, field: Field, before: DeploymentSpec | undefined): void {
  const { replicas = 0, template } = spec;
  const { maxSurge = '', maxUnavailable = '' } = spec.strategy?.rollingUpdate ?? {};
  const share = maxUnavailable.endsWith('%') ? (Number.parseInt(maxUnavailable, 10) * replicas) / 100 : 0;
  if (Number.parseInt(maxSurge, 10) !== 0 || !(share > 0 && share < 1)) return;
  const conflict = `${maxUnavailable} of ${replicas} rounds down to 0 and maxSurge is 0`;
  const message = `${conflict}, so an update could never move; set one of them to 1`;
  const bound = field.at('strategy.rollingUpdate.maxUnavailable');
  if (template && before?.template && !equals(PodTemplateSpecSchema, template, before.template)) bound.refuse(message);
  else bound.warn(message);
}

function admitDeployment(spec: DeploymentSpec, field: Field, existing: Deployment | undefined): void {
  admitWorkload(spec, field);
  admitReplicas(spec, field, existing?.spec);
  spec.progressDeadlineSeconds ??= DEFAULT_PROGRESS_DEADLINE_SECONDS;
  if (spec.progressDeadlineSeconds <= spec.minReadySeconds) {
    field.at('progressDeadlineSeconds').refuse(`must be more than minReadySeconds, ${spec.minReadySeconds}`);
  }
  spec.strategy ??= create(UpdateStrategySchema);
  spec.strategy.autoRevert ??= true;
  const defaults = { otherType: 'Recreate', maxUnavailable: '25%', maxSurge: '25%' };
  refusePartition(admitStrategy(spec.strategy, field.at('strategy'), defaults), field.at('strategy'));
  checkRounding(spec, field, existing?.spec);
}

export const deploymentDefinition = defineKind(kinds.Deployment, {
  ...rollingWorkload,
  nameForm: nameForms.podOwner,
  admitSpec: admitDeployment,
  immutable: ['spec.selector'],
  roles: TENANTS_WRITE,
});
