import { clone, create, type DescField, type DescMessage, type Message, ScalarType } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { fromBinary, toBinary } from '../../libs/basics/codec/codec.ts';
import { seededRandom } from '../../libs/transport/bus/faulty-bus.fixture.ts';
import { ODD_WORDS } from './damage.ts';

type Fields = Record<string, unknown>;

export interface OddOptions {
  /** Used beside the usual odd words: names that mean something to the reader. */
  readonly words?: readonly string[];
  /** The schema of a bytes field that holds an encoded message. */
  inside?(field: DescField, holder: Fields): DescMessage | undefined;
}

const INT32 = [0, 1, -1, 65_536, 2 ** 31 - 1, -(2 ** 31)];
const NUMBERS: Partial<Record<ScalarType, readonly unknown[]>> = {
  [ScalarType.BOOL]: [true, false],
  [ScalarType.UINT32]: [0, 1, 65_536, 2 ** 32 - 1],
  [ScalarType.INT64]: [0n, 1n, -1n, 2n ** 53n, 2n ** 63n - 1n, -(2n ** 63n)],
  [ScalarType.UINT64]: [0n, 1n, 2n ** 53n, 2n ** 64n - 1n],
  [ScalarType.DOUBLE]: [0, -1, Number.NaN, Number.POSITIVE_INFINITY, Number.MAX_VALUE],
};

export function decoded(schema: DescMessage, bytes: Uint8Array): Message | undefined {
  try {
    return fromBinary(schema, bytes);
  } catch {
    return undefined;
  }
}

/** Gives one field, at any depth, a value that its type allows and that no sound sender would use. */
function spoil(schema: DescMessage, root: Message, random: () => number, options: OddOptions): void {
  const pick = <Item>(items: readonly Item[]): Item => items[Math.floor(random() * items.length)] as Item;
  const word = (): string => pick(random() < 0.5 && options.words ? options.words : ODD_WORDS);
  const usual: (() => void)[] = [];
  const unset: (() => void)[] = [];

  function oddValue(field: DescField, holder: Fields, held?: unknown): unknown {
    if (field.message) return create(field.message);
    if (field.scalar === ScalarType.STRING) return word();
    if (field.scalar !== ScalarType.BYTES) return pick(NUMBERS[field.scalar as ScalarType] ?? INT32);
    const inner = options.inside?.(field, holder);
    const message = inner && random() < 0.9 && decoded(inner, held as Uint8Array);
    if (!inner || !message) return Buffer.from(word());
    spoil(inner, message, random, options);
    return toBinary(inner, message);
  }

  function visit({ fields }: DescMessage, holder: Fields): void {
    for (const field of fields) {
      const { localName: name, oneof } = field;
      const chosen = oneof && (holder[oneof.localName] as Fields);
      const held = chosen ? (chosen.case === name ? chosen.value : undefined) : holder[name];
      const odd = (): unknown => oddValue(field, holder, held);
      const set = (value: unknown): void => {
        if (oneof) holder[oneof.localName] = { case: value === undefined ? undefined : name, value };
        else holder[name] = value;
      };
      let items = held ? [held] : [];
      if (field.fieldKind === 'list') {
        items = held as unknown[];
        usual.push(() => set(pick([[], [...items, ...items], [...items, odd()], [odd()]])));
      } else if (field.fieldKind === 'map') {
        items = Object.values(held as Fields);
        const key = (): unknown => (field.mapKey === ScalarType.STRING ? word() : pick(INT32));
        usual.push(() => set({ ...(held as Fields), [String(key())]: odd() }));
        for (const each of Object.keys(held as Fields)) usual.push(() => set({ ...(held as Fields), [each]: odd() }));
      } else {
        const weight = options.inside?.(field, holder) ? 30 : 1;
        const edit = (): void => set(field.message && held ? undefined : odd());
        (held ? usual : unset).push(...Array(weight).fill(edit));
      }
      for (const item of field.message ? items : []) visit(field.message as DescMessage, item as Fields);
    }
  }

  visit(schema, root);
  pick(unset.length > 0 && random() < 0.25 ? unset : [...usual, () => {}])();
}

/** Well-formed messages: the samples, each with a few odd values. */
export function oddMessages(
  schema: DescMessage,
  samples: readonly Message[],
  options: OddOptions = {},
): fc.Arbitrary<Message> {
  const seed = fc.noShrink(fc.noBias(fc.integer()));
  return fc.tuple(fc.constantFrom(...samples), seed, fc.nat(2)).map(([sample, each, more]) => {
    const message = clone(schema, sample);
    const random = seededRandom(each);
    for (let edit = 0; edit <= more; edit++) spoil(schema, message, random, options);
    return message;
  });
}
