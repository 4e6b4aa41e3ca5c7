/** A priority queue. */
export class Heap<Item> {
  readonly #items: Item[] = [];
  readonly #precedes: (a: Item, b: Item) => boolean;

  constructor(precedes: (a: Item, b: Item) => boolean) {
    this.#precedes = precedes;
  }

  push(item: Item): void {
    const items = this.#items;
    let index = items.length;
    for (
      let parent = items[(index - 1) >> 1];
      parent && this.#precedes(item, parent);
      parent = items[(index - 1) >> 1]
    ) {
      items[index] = parent;
      index = (index - 1) >> 1;
    }
    items[index] = item;
  }

  pop(): Item | undefined {
    const items = this.#items;
    const [top] = items;
    const last = items.pop();
    if (last === undefined || items.length === 0) return top;
    let index = 0;
    for (;;) {
      const left = items[2 * index + 1];
      const right = items[2 * index + 2];
      const goesRight = left !== undefined && right !== undefined && this.#precedes(right, left);
      const child = goesRight ? right : left;
      if (child === undefined || !this.#precedes(child, last)) break;
      items[index] = child;
      index = 2 * index + (goesRight ? 2 : 1);
    }
    items[index] = last;
    return top;
  }
}
