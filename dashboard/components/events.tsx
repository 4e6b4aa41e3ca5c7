import { isAbout } from '../../libs/model/resources/event-subject.ts';
import { type AnyObject, kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { useWatch } from '../client/use-watch.ts';
import { Age, Status } from './indicators.tsx';
import { uidOf } from './list-page.tsx';
import { TableCard } from './table.tsx';

/** Shown only when there are some. */
export function EventsCard({ about }: { about: AnyObject }) {
  const { namespace } = metaOf(about);
  const events = (useWatch(kinds.Event, { namespace }).value ?? [])
    .filter((event) => isAbout(event, about))
    .sort((a, b) => b.lastTimestamp.localeCompare(a.lastTimestamp));
  if (events.length === 0) return null;
  return (
    <TableCard
      title="Events"
      rows={events}
      keyOf={uidOf}
      columns={{
        Reason: ({ reason, type }) => <Status word={reason} tone={type === 'Warning' ? 'warn' : 'idle'} />,
        Message: ({ message }) => <span class="prose">{message}</span>,
        Count: ({ count }) => count,
        'Last seen': ({ lastTimestamp }) => <Age of={lastTimestamp} suffix=" ago" />,
      }}
    />
  );
}
