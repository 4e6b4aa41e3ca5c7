import { BerthError } from '../../basics/errors/berth-error.ts';
import type { Bus } from './bus.ts';

/** Wraps a bus so that it acts as if cut off whenever `isActive` returns false. */
export function suspendableBus<Wrapped extends Bus>(bus: Wrapped, isActive: () => boolean): Wrapped {
  const overrides: Partial<Bus> = {
    publish: (...message) => (isActive() ? bus.publish(...message) : undefined),
    subscribe: (pattern, handler) => bus.subscribe(pattern, (message) => (isActive() ? handler(message) : undefined)),
    request: (...request) =>
      isActive() ? bus.request(...request) : Promise.reject(new BerthError('Unavailable', 'the bus is out of use')),
    isConnected: () => isActive() && bus.isConnected(),
  };
  return { ...bus, ...overrides };
}
