import { useLayoutEffect, useRef } from 'preact/hooks';
import type { Accumulator, Loaded } from '../client/use-stream.ts';
import { Notice } from './indicators.tsx';
import { asSentence, Failure } from './states.tsx';

const KEPT_CHARACTERS = 256 * 1024;
// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's colours and cursor moves would show as noise.
const TERMINAL_CODES = /\x1b\[[\d;?]{0,32}[A-Za-z]/g;

/** Keeps the end of a stream of text, whose pieces need not end where characters do. */
export function accumulateText<Response>(
  bytesOf: (response: Response) => Uint8Array | undefined,
): Accumulator<Response, string> {
  const decoder = new TextDecoder();
  let text = '';
  return {
    value: () => text,
    add(response) {
      text += decoder.decode(bytesOf(response), { stream: true });
      if (text.length > KEPT_CHARACTERS) text = `(earlier output left out)\n${text.slice(-KEPT_CHARACTERS)}`;
      return true;
    },
  };
}

/** Stays at the end as text arrives, unless the reader has scrolled up. */
export function Output({ label, of: { value, error, hasEnded } }: { label: string; of: Loaded<string> }) {
  const box = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [value]);
  if (error && !value) return <Failure error={error} />;
  return (
    <>
      <pre
        ref={box}
        class="output"
        role="log"
        aria-label={label}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: so that it can be scrolled by keyboard.
        tabIndex={0}
        onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
          isAtEnd.current = scrollHeight - scrollTop - clientHeight < 8;
        }}
      >
        {value?.replace(TERMINAL_CODES, '') || <em>{hasEnded ? 'There was no output.' : 'Waiting for output…'}</em>}
      </pre>
      {error && <Notice tone="warn">{asSentence(error.message)}</Notice>}
    </>
  );
}
