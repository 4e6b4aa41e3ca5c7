import { BerthError } from '../../basics/errors/berth-error.ts';
import type { Bus } from './bus.ts';

/** The same bus, which acts as one that is cut off whenever `isOpen` says no. */
export function suspendableBus<Gated extends Bus>(bus: Gated, isOpen: () => boolean): Gated {
  const gated: Partial<Bus> = {
    publish: (...message) => (isOpen() ? bus.publish(...message) : undefined),
    subscribe: (pattern, handler) => bus.subscribe(pattern, (message) => (isOpen() ? handler(message) : undefined)),
    request: (...request) =>
      isOpen() ? bus.request(...request) : Promise.reject(new BerthError('Unavailable', 'the bus is out of use')),
    isConnected: () => isOpen() && bus.isConnected(),
  };
  return { ...bus, ...gated };
}
