import { isUtf8 } from 'node:buffer';

function firstBadLine(bytes: Buffer): number {
  const lines = bytes.toString('latin1').split('\n');
  return lines.findIndex((line) => !isUtf8(Buffer.from(line, 'latin1'))) + 1;
}

/** Decodes UTF-8, or the UTF-16 that PowerShell writes. A manifest starts with ASCII, which shows the byte order. */
export function decodeText(bytes: Buffer): string | { line: number; message: string } {
  const [first, second] = bytes;
  const littleEndian = (first === 0xff && second === 0xfe) || (first !== 0 && second === 0);
  const bigEndian = (first === 0xfe && second === 0xff) || (first === 0 && second !== 0);
  if (bytes.length % 2 === 0 && (littleEndian || bigEndian)) {
    return (bigEndian ? Buffer.from(bytes).swap16() : bytes).toString('utf16le');
  }
  if (isUtf8(bytes)) return bytes.toString();
  return { line: firstBadLine(bytes), message: 'is not UTF-8 text; save the file as UTF-8' };
}

/** Makes every line end in "\n", and removes byte order marks, even from the middle of concatenated files. */
export function normalizeText(text: string): string {
  return text.replace(/\r\n?/g, '\n').replace(/(?<=^|\n)\uFEFF/g, '');
}
