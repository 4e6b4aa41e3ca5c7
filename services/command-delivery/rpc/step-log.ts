import type { ReadStepLogRequest, ReadStepLogResponse } from '../../../gen/berth/v1/operation_service_pb.ts';
import { BerthError, hasCode, invalid } from '../../../libs/basics/errors/berth-error.ts';
import { requireOperation } from '../../../libs/model/operations/amend.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { LOG_READ_MAX_BYTES } from '../../../libs/transport/commands/protocol.ts';
import type { DeliveryContext } from '../context.ts';
import { specOf } from '../operations/rounds.ts';
import { loadRecords, stepNodeKey } from '../store/records.ts';

type LogPart = Pick<ReadStepLogResponse, 'content' | 'size' | 'storedTail'>;

export async function readStepLog({ store, agents }: DeliveryContext, request: ReadStepLogRequest): Promise<LogPart> {
  const { step, node, offset } = request;
  const length = Math.min(request.length || LOG_READ_MAX_BYTES, LOG_READ_MAX_BYTES);
  const operation = await requireOperation(store, request.operation);
  const { uid, name } = metaOf(operation);
  const steps = specOf(operation).steps.map((each) => each.name);
  if (!steps.includes(step)) invalid(`${name} has no step ${JSON.stringify(step)}; it has ${steps.join(', ')}`);

  async function storedTail(): Promise<LogPart | undefined> {
    const key = stepNodeKey({ step, node });
    const tail = (await loadRecords(store, uid, `${key}/`)).latest.get(key)?.logTail;
    if (!tail?.length) return undefined;
    const content = tail.subarray(Number(offset), Number(offset) + length);
    return { content, size: BigInt(tail.length), storedTail: true };
  }

  try {
    if (node === '' || !(await store.getObject(kinds.Node, node)))
      throw new BerthError('NotFound', `there is no Node ${node}`);
    const part = await agents.readLog(node, { operation: uid, step }, { offset, length });
    return part.size > 0n ? part : ((await storedTail()) ?? part);
  } catch (error) {
    const tail = hasCode(error, 'NotFound', 'DeadlineExceeded', 'FailedPrecondition') && (await storedTail());
    if (tail) return tail;
    throw error;
  }
}
