import { parse } from 'yaml';
import { invalid } from '../../../basics/errors/berth-error.ts';
import { normalizeText } from '../../../basics/text/encoding.ts';
import { parseDocuments } from './parse.ts';

/**
 * Parses one document that is not a manifest, under a manifest's limits. Without them, `yaml` takes quadratic time over
 * many keys, and deep nesting can overflow the stack where Node aborts instead of throwing.
 */
export function parsePlainYaml(written: string): unknown {
  const text = normalizeText(written);
  const [problem] = parseDocuments(text).problems;
  if (problem) invalid(`line ${problem.line} ${problem.message}`);
  return parse(text, { logLevel: 'error', prettyErrors: false, uniqueKeys: false });
}
