import { own } from '../../../libs/model/resources/metadata.ts';
import type { Renderer } from './registry.ts';

const PLACEHOLDER = /\{\{\s*([\w.-]+)\s*\}\}/;
const NEWLINE = 0x0a;

/** The output of the step before, without its final newline. */
export function trimmedInput(input: Uint8Array): Buffer {
  return Buffer.from(input.at(-1) === NEWLINE ? input.subarray(0, -1) : input);
}

/**
 * The renderer "file": writes `content` to `path`, with `mode`. In both, {{ node }} is the node's name, {{ input }}
 * the output of the step before, and {{ KEY }} any other key of the data.
 */
export const renderFile: Renderer = (call) => {
  const { path, content, mode, ...given } = call.data;
  if (path === undefined || content === undefined) throw new Error('the file renderer needs a path and a content');
  if (mode !== undefined && !/^0?[0-7]{3,4}$/.test(mode)) {
    throw new Error(`mode must be octal, such as "0644", not ${JSON.stringify(mode)}`);
  }
  const values = { node: call.node, ...given };
  const lookUp = (key: string): string | Buffer => {
    const value = own(values, key) ?? (key === 'input' ? trimmedInput(call.input) : undefined);
    if (value === undefined) throw new Error(`the template's data has no value for {{ ${key} }}`);
    return value;
  };
  // In bytes, since the input need not be text. Every second piece is a placeholder's key.
  const fill = (text: string): Buffer =>
    Buffer.concat(text.split(PLACEHOLDER).map((piece, index) => Buffer.from(index % 2 ? lookUp(piece) : piece)));
  const permissions = mode === undefined ? undefined : Number.parseInt(mode, 8);
  return [{ path: fill(path).toString(), content: fill(content), mode: permissions }];
};
