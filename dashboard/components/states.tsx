import type { ComponentChildren } from 'preact';
import type { BerthError, ErrorCode } from '../../libs/basics/errors/berth-error.ts';
import type { Loaded } from '../client/use-stream.ts';

const TITLES: Partial<Record<ErrorCode, string>> = {
  PermissionDenied: 'Your role does not allow this',
  NotFound: 'Not found',
  OutOfRange: 'Too much to show',
  Unavailable: 'Not available right now',
};

export const asSentence = (text: string): string =>
  `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, '')}.`;

export function Empty({ title, command, children }: { title: string; command?: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
      {command && <code>{command}</code>}
    </div>
  );
}

export function Failure({ error }: { error: BerthError }) {
  return (
    <div role="alert">
      <Empty title={TITLES[error.code] ?? 'That did not work'}>{asSentence(error.message)}</Empty>
    </div>
  );
}

interface AwaitProps<Value> {
  readonly for: Loaded<Value>;
  children(value: Value): ComponentChildren;
}

export function Await<Value>({ for: { value, error }, children }: AwaitProps<Value>) {
  if (value !== undefined) return children(value);
  if (error) return <Failure error={error} />;
  return (
    <div class="loading" role="progressbar" aria-label="Loading">
      <i />
      <i />
      <i />
    </div>
  );
}
