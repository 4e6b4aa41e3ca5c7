const FREE_SLOTS_PER_HELD = 4;

/**
 * Shares out `total` slots. An account gets another only while it holds less than a quarter of what is free, so one alone gets
 * a fifth of them, and many greedy ones still leave some. Taking gives the function that frees the slot, or undefined.
 */
export function createFairSlots(total: number): (account: string) => (() => void) | undefined {
  const held = new Map<string, number>();
  let free = total;
  function change(account: string, by: number): void {
    const count = (held.get(account) ?? 0) + by;
    if (count > 0) held.set(account, count);
    else held.delete(account);
    free -= by;
  }
  return (account) => {
    if ((held.get(account) ?? 0) * FREE_SLOTS_PER_HELD >= free) return undefined;
    change(account, 1);
    return () => change(account, -1);
  };
}
