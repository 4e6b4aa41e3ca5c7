import { useEffect } from 'preact/hooks';

const CHORD_MS = 1_500;

/** "/" goes to the page's filter, and "g" with a letter to that letter's link. */
export function useShortcuts(linkFor: (letter: string) => string | undefined): void {
  useEffect(() => {
    let chordUntilMs = 0;
    function onKey(event: KeyboardEvent): void {
      const isTyping = (event.target as Element).closest('input, select, dialog');
      if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
      const link = event.timeStamp < chordUntilMs ? linkFor(event.key) : undefined;
      const filter = event.key === '/' ? document.querySelector<HTMLElement>('input[type=search]') : null;
      chordUntilMs = event.key === 'g' ? event.timeStamp + CHORD_MS : 0;
      if (link || filter) event.preventDefault();
      if (link) location.hash = link;
      filter?.focus();
    }
    addEventListener('keydown', onKey);
    return () => removeEventListener('keydown', onKey);
  }, [linkFor]);
}
