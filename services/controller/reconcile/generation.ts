import type { AnyObject } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';

/** A controller that changes a spec raises the generation itself, as api does on an apply. */
export function withNextGeneration<Item extends AnyObject>(object: Item): Item {
  const metadata = metaOf(object);
  return { ...object, metadata: { ...metadata, generation: metadata.generation + 1 } };
}
