import type { AnyObject } from '../libs/model/resources/kinds.ts';
import { metaOf } from '../libs/model/resources/metadata.ts';
import { matchesSelector, parseSelector } from '../libs/model/resources/selectors.ts';

/** Text with an operator in it is a label selector, and any other is part of a name. */
export function matcherFor(text: string): (object: AnyObject) => boolean {
  const wanted = text.trim().toLowerCase();
  if (!/[=!<>(]/.test(text)) return (object) => metaOf(object).name.includes(wanted);
  try {
    const selector = parseSelector(text);
    return (object) => matchesSelector(selector, metaOf(object).labels);
  } catch {
    // It is still being typed.
    return () => false;
  }
}
