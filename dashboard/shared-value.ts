import { useLayoutEffect, useState } from 'preact/hooks';

/** State that lives outside any component. */
export interface SharedValue<Value> {
  get(): Value;
  set(value: Value): void;
  /** A hook: the component is drawn again when the value changes. */
  use(): Value;
}

export function sharedValue<Value>(current: Value): SharedValue<Value> {
  const listeners = new Set<(value: Value) => void>();
  return {
    get: () => current,
    set(value) {
      current = value;
      for (const listener of listeners) listener(value);
    },
    use: function useSharedValue() {
      const [value, setValue] = useState(current);
      useLayoutEffect(() => {
        setValue(current);
        listeners.add(setValue);
        return () => void listeners.delete(setValue);
      }, []);
      return value;
    },
  };
}
