import type { Operation } from '../../gen/berth/v1/operation_pb.ts';
import { runHealth } from '../../libs/model/health/run-health.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { describeCounts, hasStarted, type ResultCounts, statusOf } from '../../libs/transport/commands/phases.ts';
import { useWatch } from '../client/use-watch.ts';
import { HealthBadge } from '../components/health.tsx';
import { Bar } from '../components/indicators.tsx';
import { ageOf, ListPage, linkedName } from '../components/list-page.tsx';
import { Empty } from '../components/states.tsx';
import { newestFirst } from '../format.ts';

export function OperationStatus({ of }: { of: Operation }) {
  return <HealthBadge of={runHealth(of)} isTask />;
}

export function StepBar({ counts }: { counts: ResultCounts }) {
  const { nodes, succeeded: good, failed: bad, expired, outcomeUnknown, cancelled: idle } = counts;
  return (
    <Bar label={describeCounts(counts)} total={nodes} parts={{ good, bad, warn: expired + outcomeUnknown, idle }} />
  );
}

function progressOf(operation: Operation) {
  const { steps, message } = statusOf(operation);
  const step = steps.findLast(hasStarted);
  if (step === undefined) return message;
  const where = steps.length > 1 ? `step ${steps.indexOf(step) + 1} of ${steps.length}: ` : '';
  return (
    <span class="gauge">
      <StepBar counts={step} />
      {where + (describeCounts(step) || 'started')}
    </span>
  );
}

export function OperationsPage() {
  return (
    <ListPage
      title="Operations"
      objects={useWatch(kinds.Operation)}
      order={newestFirst}
      tools={null}
      columns={{
        Name: linkedName,
        Status: (operation) => <OperationStatus of={operation} />,
        Progress: progressOf,
        By: (operation) => statusOf(operation).sender,
        Age: ageOf,
      }}
      empty={
        <Empty title="No operations yet" command="berth run -l rack=a -- uname -r">
          Run a command on many nodes at once.
        </Empty>
      }
    />
  );
}
