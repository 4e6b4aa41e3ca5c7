import type { DescMessage, JsonObject, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import { useLayoutEffect, useState } from 'preact/hooks';
import { type BerthError, hasCode } from '../../libs/basics/errors/berth-error.ts';
import { decode, encode, isTransient, type Method, nameOf, unreachable } from './calls.ts';
import { follow } from './streams.ts';

/** However fast things change, a view is drawn no more often than this. */
const REDRAW_PERIOD_MS = 200;

/** With neither a value nor an error, it is loading. With both, the value is the last that was known. */
export interface Loaded<Value> {
  readonly value?: Value;
  readonly error?: BerthError;
  readonly hasEnded?: boolean;
}

/** Folds a stream's responses into a value. */
export interface Accumulator<Response, Value> {
  /** Returns whether there is something new to show. Until then, the last value stays. A throw ends the stream. */
  add(response: Response): boolean;
  value(): Value;
  /** The fields that a request needs to go on from what has been received, if the stream can resume. */
  resumeFields?(): JsonObject | undefined;
}

interface Options<Response, Value> {
  accumulate(): Accumulator<Response, Value>;
  readonly isRetried?: boolean;
  /** The stream starts again when this changes. */
  readonly run?: unknown;
}

export function useStream<In extends DescMessage, Out extends DescMessage, Value>(
  method: Method<In, Out>,
  init: MessageInitShape<In> | undefined,
  { accumulate, isRetried = true, run }: Options<MessageShape<Out>, Value>,
): Loaded<Value> {
  const request = init && encode<In>(method.input, init);
  const key = JSON.stringify([request, run]);
  const [state, setState] = useState<Loaded<Value> & { key?: string }>({});

  useLayoutEffect(() => {
    if (request === undefined) return;
    let accumulator = accumulate();
    let value: Value | undefined;
    let throttle: ReturnType<typeof setTimeout> | undefined;
    let isDue = false;
    let isResuming = false;

    function show(hasEnded = false): void {
      clearTimeout(throttle);
      [value, isDue] = [accumulator.value(), false];
      setState({ key, value, hasEnded });
      throttle = setTimeout(() => {
        throttle = undefined;
        if (isDue) show();
      }, REDRAW_PERIOD_MS);
    }

    function onError(error: BerthError): void {
      if (isDue) show();
      setState({ key, error, value: isTransient(error) ? value : undefined });
    }

    const stop = follow({
      method: nameOf(method),
      request() {
        const fields = accumulator.resumeFields?.();
        isResuming = fields !== undefined;
        return { ...(request as JsonObject), ...fields };
      },
      // The revision has expired, or the server is of a release that does not know the field.
      abandonsResume(error) {
        if (!isResuming || !hasCode(error, 'OutOfRange', 'InvalidArgument')) return false;
        if (isDue) show();
        accumulator = accumulate();
        return true;
      },
      isRetried,
      onError,
      onEnd: () => show(true),
      onStart() {
        if (isDue) show();
        if (!isResuming) accumulator = accumulate();
        setState((last) => (last.error ? { ...last, error: undefined } : last));
      },
      onResult(result) {
        try {
          if (accumulator.add(decode<Out>(method.output, result))) isDue = true;
          if (isDue && throttle === undefined) show();
        } catch (error) {
          stop();
          onError(unreachable(error));
        }
      },
    });
    return () => {
      clearTimeout(throttle);
      stop();
    };
  }, [key]);

  return state.key === key ? state : {};
}
