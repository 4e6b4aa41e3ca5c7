import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { messageOf } from '../../libs/basics/errors/berth-error.ts';
import { Notice } from './indicators.tsx';
import { asSentence } from './states.tsx';

interface Props {
  readonly title: string;
  readonly verb: string;
  readonly children: ComponentChildren;
  act(): Promise<void>;
  onClose(): void;
}

/** Asks before a change, and stays open to say why if the change is refused. */
export function Confirm({ title, verb, children, act, onClose }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [{ isBusy, problem }, setState] = useState<{ isBusy?: boolean; problem?: string }>({});
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = (): void => dialog.current?.close();

  function confirm(): void {
    if (isBusy) return;
    setState({ isBusy: true });
    act().then(close, (error) => setState({ problem: messageOf(error) }));
  }

  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <h2>{title}</h2>
      <p>{children}</p>
      <div role="alert">{problem && <Notice tone="bad">{asSentence(problem)}</Notice>}</div>
      <div class="tools">
        <button type="button" onClick={close}>
          Cancel
        </button>
        <button type="button" class="primary" aria-disabled={isBusy} onClick={confirm}>
          {verb}
        </button>
      </div>
    </dialog>
  );
}
