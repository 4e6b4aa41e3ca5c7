const SHOWN_MAX_LENGTH = 80;

/** A user's text in quotes, cut short and with control characters escaped. */
export function quote(text: string): string {
  return JSON.stringify(text.length > SHOWN_MAX_LENGTH ? `${text.slice(0, SHOWN_MAX_LENGTH)}…` : text);
}

/** "a, b or c". */
export function anyOf(words: readonly string[]): string {
  return words.length < 2 ? words.join('') : `${words.slice(0, -1).join(', ')} or ${words.at(-1)}`;
}

/** Two swapped letters count as one edit. */
function editDistance(from: string, to: string): number {
  let above: number[] = [];
  let row = Array.from({ length: to.length + 1 }, (_, index) => index);
  for (let down = 1; down <= from.length; down++) {
    const twoAbove = above;
    [above, row] = [row, [down]];
    for (let across = 1; across <= to.length; across++) {
      const substitute = (above[across - 1] ?? 0) + (from[down - 1] === to[across - 1] ? 0 : 1);
      const swapped = from[down - 1] === to[across - 2] && from[down - 2] === to[across - 1];
      const swap = swapped ? (twoAbove[across - 2] ?? 0) + 1 : substitute;
      row.push(Math.min(substitute, swap, (above[across] ?? 0) + 1, (row[across - 1] ?? 0) + 1));
    }
  }
  return row[to.length] ?? 0;
}

/** The candidate that `word` is most likely a typo of, if any is close. */
export function nearest(word: string, candidates: Iterable<string>): string | undefined {
  let best: string | undefined;
  let bestDistance = word.length < 5 ? 2 : 3;
  for (const candidate of candidates) {
    if (Math.abs(candidate.length - word.length) >= bestDistance) continue;
    const distance = editDistance(word.toLowerCase(), candidate.toLowerCase());
    if (distance < bestDistance) [best, bestDistance] = [candidate, distance];
  }
  return best;
}

/** To end a message with: `; did you mean "replicas"?`, or nothing. */
export function suggestion(word: string, candidates: Iterable<string>): string {
  const guess = nearest(word, candidates);
  return guess === undefined ? '' : `; did you mean ${quote(guess)}?`;
}

function escapeCharacter(character: string): string {
  return character === '\n' ? '\\n' : `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

/** Escapes what JSON leaves alone but a terminal would act on. It is safe in JSON, and in YAML's double quotes. */
export function escapeUnsafe(text: string): string {
  return text.replace(/[\u007f-\u009f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufeff]/g, escapeCharacter);
}

/** Makes text one line that cannot move a terminal's cursor, change its colours or reverse its direction. */
export function printable(text: string): string {
  return escapeUnsafe(text).replace(/\p{Cc}/gu, escapeCharacter);
}
