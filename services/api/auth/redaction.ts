// What is taken out of an answer that the caller is otherwise allowed to read.
import { clone, create, isMessage } from '@bufbuild/protobuf';
import { type Secret, SecretSchema } from '../../../gen/berth/v1/config_pb.ts';
import {
  type NodeResult,
  NodeResultSchema,
  type Operation,
  OperationSchema,
} from '../../../gen/berth/v1/operation_pb.ts';
import type { WatchOperationResponse } from '../../../gen/berth/v1/operation_service_pb.ts';
import type { AnyObject } from '../../../libs/model/resources/kinds.ts';
import { KUBECONFIG_SECRET_TYPE } from '../../../libs/model/resources/kubeconfig-secret.ts';
import type { Caller } from './credentials.ts';
import { allows, clusterRoles } from './roles.ts';

const HIDDEN = '(hidden)';

/** A command runs on a node with the agent's rights, so what it is given and what it prints may be any secret. */
const seesCommands = ({ role }: Caller): boolean =>
  allows(clusterRoles[role], { verb: 'get', resource: 'operations/log' });

const hideValues = (map: Record<string, string>): Record<string, string> =>
  Object.fromEntries(Object.keys(map).map((key) => [key, HIDDEN]));

function withoutCommands(stored: Operation): Operation {
  const operation = clone(OperationSchema, stored);
  const { metadata, spec } = operation;
  // An annotation can hold a copy of the whole manifest, as kubectl's last-applied one does.
  if (metadata) metadata.annotations = hideValues(metadata.annotations);
  if (spec?.input) spec.input = HIDDEN;
  for (const command of (spec?.steps ?? []).flatMap(({ before, commands, after }) => [
    ...before,
    ...commands,
    ...after,
  ])) {
    if (command.exec.length > 0) command.exec = [HIDDEN];
    if (command.script) command.script = HIDDEN;
    for (const call of [command.template, command.handler]) if (call) call.data = hideValues(call.data);
  }
  return operation;
}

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

/** An object as this caller may see it. Every object that a read returns passes through here. */
export function redact(caller: Caller, object: AnyObject): AnyObject {
  // A kubeconfig opens another cluster, so the API takes it in and gives it back to nobody.
  if (isMessage(object, SecretSchema) && object.type === KUBECONFIG_SECRET_TYPE) {
    const emptied: Secret = { ...object, data: {} };
    return emptied;
  }
  return isMessage(object, OperationSchema) && !seesCommands(caller) ? withoutCommands(object) : object;
}

export function redactOperationWatch(caller: Caller, response: WatchOperationResponse): WatchOperationResponse {
  if (seesCommands(caller)) return response;
  const { operation, results } = response;
  return { ...response, operation: operation && withoutCommands(operation), results: results.map(withoutOutput) };
}
