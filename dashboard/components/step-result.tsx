import { useEffect, useState } from 'preact/hooks';
import type { NodeResult } from '../../gen/berth/v1/operation_pb.ts';
import { OperationService } from '../../gen/berth/v1/operation_service_pb.ts';
import { hasEnded } from '../../libs/transport/commands/phases.ts';
import { usePoll } from '../client/use-poll.ts';
import { Status, toneOfTask } from './indicators.tsx';
import { Card } from './layout.tsx';
import { Output } from './output.tsx';

const TAIL_BYTES = 64n * 1024n;

const textOf = (bytes: Uint8Array): string => new TextDecoder().decode(bytes);

interface Props {
  readonly operation: string;
  readonly result: NodeResult;
}

/** The end of the log, from the node that is writing it. */
function RunningOutput({ operation, result: { step, node }, label }: Props & { label: string }) {
  const [offset, setOffset] = useState(0n);
  const request = { operation, step, node, offset, length: Number(2n * TAIL_BYTES) };
  const { value, error } = usePoll(OperationService.method.readStepLog, request, { marksStale: false });
  useEffect(() => {
    if (value && value.size > offset + 2n * TAIL_BYTES) setOffset(value.size - TAIL_BYTES);
  }, [value]);
  return <Output label={label} of={{ value: value && textOf(value.content), error }} />;
}

export function StepResult({ operation, result }: Props) {
  const { step, node, phase, message, progress, attempt, output, errorOutput, outputSize } = result;
  const label = `Output of ${step} on ${node}`;
  const cut = outputSize > output.length ? '\n(more with "berth operation logs")\n' : '';
  const notes = [message, progress?.message, attempt > 1 && `attempt ${attempt}`].filter(Boolean);
  return (
    <Card title={`${step} on ${node}`} tools={<Status word={phase} tone={toneOfTask(phase)} />}>
      {notes.length > 0 && <p class="step-note">{notes.join(' · ')}</p>}
      {phase === 'Running' ? (
        <RunningOutput key={label} {...{ operation, result, label }} />
      ) : (
        <Output label={label} of={{ value: textOf(output) + cut + textOf(errorOutput), hasEnded: hasEnded(result) }} />
      )}
    </Card>
  );
}
