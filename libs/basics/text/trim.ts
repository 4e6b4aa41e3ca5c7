// The obvious patterns for these, /\/+$/ and /\s*\n\s*/, take quadratic time on a long run that does not match.

export function withoutFinalSlashes(text: string): string {
  return text.replace(/(?<!\/)\/+$/, '');
}

/** The lines that are not blank, each trimmed. */
export function trimmedLines(text: string): string[] {
  return text
    .split('\n')
    .map((line) => line.trim())
    .filter(Boolean);
}
