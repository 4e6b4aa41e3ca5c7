// What is taken out of an answer that the caller is otherwise allowed to read.

import { create } from '@bufbuild/protobuf';
import { type NodeResult, NodeResultSchema } from '../../../gen/berth/v1/operation_pb.ts';
import type { WatchOperationResponse } from '../../../gen/berth/v1/operation_service_pb.ts';
import { definitionOf } from '../../../libs/decisions/kinds/definitions.ts';
import { HIDDEN } from '../../../libs/model/resources/cells.ts';
import { type AnyObject, kindOf } from '../../../libs/model/resources/kinds.ts';
import type { Caller } from './credentials.ts';
import { allows, clusterRoles } from './roles.ts';

/** Lists the fields that it keeps, so that a new one stays hidden. A message may quote a command or a handler's error. */
function withoutOutput(result: NodeResult): NodeResult {
  const { step, node, attempt, phase, reason, startTime, completionTime, exitCode } = result;
  const output = Buffer.from(result.outputSize > 0n || result.errorOutput.length > 0 ? `${HIDDEN}\n` : '');
  return create(NodeResultSchema, {
    ...{ step, node, attempt, phase, reason, startTime, completionTime, exitCode },
    message: exitCode ? `exit code ${exitCode}` : reason,
    output,
    outputSize: BigInt(output.length),
  });
}

const mayGet = ({ role }: Caller, resource: string): boolean => allows(clusterRoles[role], { verb: 'get', resource });

/** An object as this caller may see it. Every object that a read returns passes through here. */
export function redact<Item extends AnyObject>(caller: Caller, object: Item): Item {
  return (definitionOf(kindOf(object)).redact?.(object, (resource) => mayGet(caller, resource)) ?? object) as Item;
}

export function redactOperationWatch(caller: Caller, response: WatchOperationResponse): WatchOperationResponse {
  if (mayGet(caller, 'operations/log')) return response;
  const { operation, results } = response;
  return { ...response, operation: operation && redact(caller, operation), results: results.map(withoutOutput) };
}
