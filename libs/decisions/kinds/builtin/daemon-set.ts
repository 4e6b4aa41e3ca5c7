import { create } from '@bufbuild/protobuf';
import { type DaemonSetSpec, UpdateStrategySchema } from '../../../../gen/berth/v1/workload_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { NOT_FOR_TENANTS } from '../../admission/confinement.ts';
import { nameForms } from '../../admission/names.ts';
import { admitStrategy, admitWorkload, refuseDeploymentOptions, refusePartition } from '../../admission/workloads.ts';
import { defineKind } from '../definition.ts';
import { rollingWorkload } from './rolling-workload.ts';

function admitDaemonSet(spec: DaemonSetSpec, field: Field): void {
  admitWorkload(spec, field);
  spec.updateStrategy ??= create(UpdateStrategySchema);
  const strategy = field.at('updateStrategy');
  const defaults = { otherType: 'OnDelete', maxUnavailable: '1', maxSurge: '0' };
  refusePartition(admitStrategy(spec.updateStrategy, strategy, defaults), strategy);
  refuseDeploymentOptions(spec.updateStrategy, strategy);
}

export const daemonSetDefinition = defineKind(kinds.DaemonSet, {
  ...rollingWorkload,
  nameForm: nameForms.podOwner,
  admitSpec: admitDaemonSet,
  immutable: ['spec.selector'],
  confine: ({ root }) => root.at('kind').refuse(NOT_FOR_TENANTS),
});
