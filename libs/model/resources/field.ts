export interface FieldProblem {
  /** As in a manifest: "spec.containers[0].name", or "metadata.labels[app]" for an entry of a map. */
  readonly field: string;
  readonly message: string;
  /** A warning does not stop an apply. */
  readonly warning: boolean;
  /** Set if the problem is that something was left out. */
  readonly isMissing?: true;
}

/** A position in an object, at which validation records problems. Its path is computed only when there is a problem. */
export class Field {
  readonly problems: FieldProblem[];
  readonly #parent: Field | undefined;
  readonly #segment: string | number;
  readonly #bracketed: boolean;

  constructor(parent?: Field, segment: string | number = '', bracketed = false) {
    this.problems = parent?.problems ?? [];
    this.#parent = parent;
    this.#segment = segment;
    this.#bracketed = bracketed;
  }

  get path(): string {
    const above = this.#parent?.path ?? '';
    if (this.#bracketed) return `${above}[${this.#segment}]`;
    return above === '' ? String(this.#segment) : `${above}.${this.#segment}`;
  }

  /** Whether anything in the whole object has been refused. */
  get isRefused(): boolean {
    return this.problems.some(({ warning }) => !warning);
  }

  at(name: string): Field {
    return new Field(this, name);
  }

  /** An item of a list, or an entry of a map. */
  item(key: string | number): Field {
    return new Field(this, key, true);
  }

  /** Visits each item of the list that is this field's child `name`. */
  each<Item>(name: string, items: readonly Item[], visit: (item: Item, field: Field) => void): void {
    for (const [index, item] of items.entries()) visit(item, this.at(name).item(index));
  }

  refuse(message: string): void {
    this.problems.push({ field: this.path, message, warning: false });
  }

  /** Refuses the object because this field, or something in it, was left out. */
  refuseMissing(message: string): void {
    this.problems.push({ field: this.path, message, warning: false, isMissing: true });
  }

  warn(message: string): void {
    this.problems.push({ field: this.path, message, warning: true });
  }
}
