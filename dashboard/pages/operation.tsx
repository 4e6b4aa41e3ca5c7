import { useMemo, useState } from 'preact/hooks';
import type { NodeResult, Operation } from '../../gen/berth/v1/operation_pb.ts';
import { OperationService, type WatchOperationResponse } from '../../gen/berth/v1/operation_service_pb.ts';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import { describeStep } from '../../libs/model/operations/describe.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { countResults, describeCounts, isFinished, statusOf } from '../../libs/transport/commands/phases.ts';
import { type Accumulator, useStream } from '../client/use-stream.ts';
import { useObject } from '../client/use-watch.ts';
import { moveAmongCells } from '../components/arrow-keys.ts';
import { Age, Notice, type Tone, toneOfTask } from '../components/indicators.tsx';
import { Facts, Page } from '../components/layout.tsx';
import { Await, asSentence, Empty } from '../components/states.tsx';
import { StepResult } from '../components/step-result.tsx';
import { usePaging } from '../components/table.tsx';
import { compareNames, groupBy } from '../format.ts';
import { OperationStatus, StepBar } from './operations.tsx';

const URGENCY: readonly Tone[] = ['bad', 'busy', 'warn', 'idle', 'good'];

const cellKey = ({ step, node }: NodeResult): string => `${step}/${node}`;

function accumulateResults(): Accumulator<WatchOperationResponse, NodeResult[]> {
  const latest = new Map<string, NodeResult>();
  return {
    value: () => [...latest.values()],
    add({ results, operation }) {
      for (const result of results) latest.set(cellKey(result), result);
      return operation !== undefined;
    },
  };
}

/** A row for each node, those that need attention first. */
function rowsOf(results: readonly NodeResult[]) {
  const urgencyOf = ({ phase }: NodeResult): number => URGENCY.indexOf(toneOfTask(phase));
  return [...groupBy(results, ({ node }) => node)]
    .map(([node, cells]) => ({ node, cells, urgency: Math.min(...cells.map(urgencyOf)) }))
    .sort((a, b) => a.urgency - b.urgency || compareNames(a.node, b.node));
}

function durationOf(start: string, end: string): string {
  const ms = Date.parse(end) - Date.parse(start);
  return Number.isNaN(ms) ? '' : ms < 10_000 ? `${(ms / 1000).toFixed(1)}s` : formatDuration(ms);
}

function Grid({ operation, results }: { operation: Operation; results: readonly NodeResult[] }) {
  const steps = operation.spec?.steps ?? [];
  const [rows, footer] = usePaging(useMemo(() => rowsOf(results), [results]));
  const [chosen, choose] = useState<string>();
  const [firstRow] = rows;
  if (firstRow === undefined) return <Empty title="No node has started" />;
  const first = steps.flatMap(({ name }) => firstRow.cells.filter(({ step }) => step === name))[0];
  const shown =
    results.find((each) => cellKey(each) === chosen) ?? firstRow.cells.find(({ phase }) => phase === 'Failed') ?? first;

  function cellFor(result: NodeResult) {
    return (
      <button
        type="button"
        class={`cell ${toneOfTask(result.phase)}`}
        data-cell
        tabIndex={result === shown ? 0 : -1}
        aria-label={`${result.step} on ${result.node}: ${result.phase}`}
        aria-pressed={result === shown}
        onFocus={() => choose(cellKey(result))}
        onClick={() => choose(cellKey(result))}
      >
        {result.phase} <small>{durationOf(result.startTime, result.completionTime)}</small>
      </button>
    );
  }

  return (
    <div class="beside">
      <div class="card table steps">
        <table aria-label="Nodes by steps" onKeyDown={moveAmongCells}>
          <thead>
            <tr>
              <th scope="col">Node</th>
              {steps.map((step) => {
                const counts = countResults(results.filter((each) => each.step === step.name));
                return (
                  <th key={step.name} scope="col" title={describeStep(step)}>
                    <strong>{step.name}</strong>
                    <StepBar counts={counts} />
                    <small>{describeCounts(counts) || (counts.nodes > 0 ? 'started' : 'not started')}</small>
                  </th>
                );
              })}
            </tr>
          </thead>
          <tbody>
            {rows.map(({ node, cells }) => (
              <tr key={node}>
                <td>{node}</td>
                {steps.map(({ name }) => (
                  <td key={name}>{cells.filter(({ step }) => step === name).map(cellFor)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
        {footer}
      </div>
      {shown && <StepResult operation={metaOf(operation).name} result={shown} />}
    </div>
  );
}

function Details({ operation }: { operation: Operation }) {
  const { name, uid } = metaOf(operation);
  const { phase, message, sender, startTime, completionTime, round, cancelledBy } = statusOf(operation);
  const options = { accumulate: accumulateResults, run: round };
  const results = useStream(OperationService.method.watchOperation, { name, uid }, options);
  return (
    <>
      {message && <Notice tone={toneOfTask(phase)}>{asSentence(message)}</Notice>}
      <Facts
        of={{
          'Sent by': sender,
          Started: startTime && <Age of={startTime} suffix=" ago" />,
          Took: isFinished(operation) && durationOf(startTime, completionTime),
          Retries: round || undefined,
          Queue: operation.spec?.queue,
          'Cancelled by': cancelledBy,
        }}
      />
      <Await for={results}>{(all) => <Grid operation={operation} results={all} />}</Await>
    </>
  );
}

export function OperationPage({ name }: { name: string }) {
  const operation = useObject(kinds.Operation, name);
  return (
    <Page title={name} trail={['Operations']} status={operation.value && <OperationStatus of={operation.value} />}>
      <Await for={operation}>{(found) => <Details operation={found} />}</Await>
    </Page>
  );
}
