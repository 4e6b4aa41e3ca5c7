/** The nearest of `cells` that lies straight above (-1) or below (1). */
function inLineWith(cell: Element, cells: readonly HTMLElement[], direction: number): HTMLElement | undefined {
  const from = cell.getBoundingClientRect();
  return cells.find((other) => {
    const { top, left, right } = other.getBoundingClientRect();
    return direction * (top - from.top) > from.height / 2 && left < from.right && right > from.left;
  });
}

/** For a grid that is one stop for Tab. Arrows, Home and End move among its elements that have `data-cell`. */
export function moveAmongCells(event: KeyboardEvent): void {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const cell = event.target as HTMLElement;
  const cells = [...(event.currentTarget as Element).querySelectorAll<HTMLElement>('[data-cell]')];
  const at = cells.indexOf(cell);
  const move = new Map([
    ['ArrowLeft', () => cells[at - 1]],
    ['ArrowRight', () => cells[at + 1]],
    ['ArrowUp', () => inLineWith(cell, cells.slice(0, at).reverse(), -1)],
    ['ArrowDown', () => inLineWith(cell, cells.slice(at + 1), 1)],
    ['Home', () => cells[0]],
    ['End', () => cells.at(-1)],
  ]).get(event.key);
  if (at < 0 || move === undefined) return;
  event.preventDefault();
  move()?.focus();
}
