import type { DescMessage, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import { useEffect, useState } from 'preact/hooks';
import { sleep } from '../../libs/basics/async/wait.ts';
import { call, encode, isTransient, type Method, unreachable } from './calls.ts';
import { markStale } from './staleness.ts';
import type { Loaded } from './use-stream.ts';

const PERIOD_MS = 2_000;
/** A costly answer is asked for less often: the wait is at least this many times what it took. */
const PAUSE_FACTOR = 8;
const PAUSE_MAX_MS = 10_000;

/** For answers that the server computes and does not store, which cannot be watched. */
export function usePoll<In extends DescMessage, Out extends DescMessage>(
  method: Method<In, Out>,
  request: MessageInitShape<In>,
  { marksStale = true } = {},
): Loaded<MessageShape<Out>> {
  const key = JSON.stringify(encode<In>(method.input, request));
  const [state, setState] = useState<Loaded<MessageShape<Out>> & { key?: string }>({});

  useEffect(() => {
    const polling = new AbortController();
    async function poll(signal: AbortSignal): Promise<void> {
      let value: MessageShape<Out> | undefined;
      for (let isFirst = true; !signal.aborted; isFirst = false) {
        const startMs = performance.now();
        if (isFirst || !document.hidden) {
          const answer: Loaded<MessageShape<Out>> = await call(method, request).then(
            (latest) => ({ value: latest }),
            (error) => ({ error: unreachable(error), value: isTransient(error) ? value : undefined }),
          );
          if (signal.aborted) return;
          value = answer.value;
          markStale(polling, marksStale && isTransient(answer.error));
          setState({ key, ...answer });
        }
        await sleep(Math.min(PAUSE_MAX_MS, Math.max(PERIOD_MS, PAUSE_FACTOR * (performance.now() - startMs))), signal);
      }
    }
    void poll(polling.signal);
    return () => {
      polling.abort();
      markStale(polling, false);
    };
  }, [key]);

  return state.key === key ? state : {};
}
