import { create } from '@bufbuild/protobuf';
import { type Operation, OperationSchema } from '../../../gen/berth/v1/operation_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { admit } from '../../../libs/decisions/kinds/admit.ts';
import type { FieldProblem } from '../../../libs/model/resources/field.ts';
import { metaOf, newMetadata } from '../../../libs/model/resources/metadata.ts';
import { firstStatus } from '../../../libs/transport/commands/phases.ts';

export function throwIfRefused(problems: readonly FieldProblem[]): void {
  const refusals = problems.filter(({ warning }) => !warning).map(({ field, message }) => `${field}: ${message}`);
  if (refusals.length > 0) throw new BerthError('InvalidArgument', refusals.join('\n'));
}

/** Applies defaults to a request's operation, validates it, and returns it as it would first be stored. */
export function admitted(draft: Operation = create(OperationSchema), sender = ''): Operation {
  throwIfRefused(admit(draft, undefined).problems);
  const { name, labels, annotations, ownerReferences } = metaOf(draft);
  return {
    ...draft,
    metadata: newMetadata({ name, labels, annotations, ownerReferences }),
    status: firstStatus(sender),
  };
}
