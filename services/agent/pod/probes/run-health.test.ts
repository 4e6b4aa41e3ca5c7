import { create } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import { ContainerSchema } from '../../../../gen/berth/v1/container_pb.ts';
import { type HealthWatch, watchHealth } from './run-health.ts';

test.each([
  [100, false],
  [300, true],
])('a run without a readiness probe that lasts %i ms: ready is %s', async (lastsMs, ready) => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const run = new AbortController();
  const state = { started: false, ready: false };
  await watchHealth({
    spec: create(ContainerSchema),
    state,
    signal: run.signal,
    onChange() {},
  } as unknown as HealthWatch);
  await vi.advanceTimersByTimeAsync(lastsMs);
  run.abort();
  await vi.runAllTimersAsync();
  expect(state).toEqual({ started: true, ready });
});
