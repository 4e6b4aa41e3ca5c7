import type { Leaf } from './tree.ts';

const NULL = /^(|~|null|Null|NULL)$/;
const TRUE = /^(y|Y|yes|Yes|YES|on|On|ON|true|True|TRUE)$/;
const FALSE = /^(n|N|no|No|NO|off|Off|OFF|false|False|FALSE)$/;
const INTEGER = /^([-+]?)(0x[\da-f]+|0b[01]+|0o?[0-7]+|0|[1-9]\d*)$/i;
const FLOAT = /^[-+]?(\.\d+|\d+(\.\d*)?)(e[-+]?\d+)?$/i;
const NOT_FINITE = /^([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$/;
const NUMBER_MAX_LENGTH = 310;

/** What kubectl takes unquoted text for: YAML 1.1, without its dates and base-60 numbers. */
export function resolvePlain(text: string): Leaf['value'] {
  if (NULL.test(text)) return null;
  if (TRUE.test(text)) return true;
  if (FALSE.test(text)) return false;
  if (!/^([-+\d]|\.[^_])/.test(text) || text.length > NUMBER_MAX_LENGTH) return text;
  if (NOT_FINITE.test(text)) return Number.NaN;
  const digits = text.replaceAll('_', '');
  const [, sign, magnitude] = INTEGER.exec(digits) ?? [];
  if (magnitude !== undefined) return BigInt(magnitude.replace(/^0(?=\d)/, '0o')) * (sign === '-' ? -1n : 1n);
  return FLOAT.test(digits) && Number.isFinite(Number(digits)) ? Number(digits) : text;
}
