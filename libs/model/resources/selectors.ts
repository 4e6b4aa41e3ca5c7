import { create } from '@bufbuild/protobuf';
import { type LabelSelector, LabelSelectorSchema } from '../../../gen/berth/v1/meta_pb.ts';
import { invalid } from '../../basics/errors/berth-error.ts';
import { own } from './metadata.ts';

export type Labels = Readonly<Record<string, string>>;

export interface Requirement {
  readonly key: string;
  readonly operator: string;
  readonly values: readonly string[];
}

const SELECTOR_MAX_LENGTH = 4096;
const INTEGER = /^[+-]?\d+$/;

export function meetsRequirement({ key, operator, values }: Requirement, labels: Labels): boolean {
  const value = own(labels, key);
  switch (operator) {
    case 'In':
      return value !== undefined && values.includes(value);
    case 'NotIn':
      return value === undefined || !values.includes(value);
    case 'Exists':
      return value !== undefined;
    case 'DoesNotExist':
      return value === undefined;
    case 'Gt':
    case 'Lt': {
      const [bound = ''] = values;
      if (value === undefined || !INTEGER.test(value) || !INTEGER.test(bound)) return false;
      return operator === 'Gt' ? BigInt(value) > BigInt(bound) : BigInt(value) < BigInt(bound);
    }
    default:
      return false;
  }
}

export function hasLabels(wanted: Labels, labels: Labels): boolean {
  for (const key in wanted) if (own(labels, key) !== wanted[key]) return false;
  return true;
}

/** As in Kubernetes, a missing selector matches nothing and an empty one everything. */
export function matchesSelector(selector: LabelSelector | undefined, labels: Labels): boolean {
  if (selector === undefined || !hasLabels(selector.matchLabels, labels)) return false;
  return selector.matchExpressions.every((requirement) => meetsRequirement(requirement, labels));
}

function parseRequirement(text: string): { key: string; operator: string; values: string[] } | undefined {
  const [, negated, key, rest] = /^(!?)\s*([\w./-]+)(.*)$/s.exec(text) ?? [];
  if (key === undefined || rest === undefined) return undefined;
  if (rest === '') return { key, operator: negated ? 'DoesNotExist' : 'Exists', values: [] };
  if (negated) return undefined;
  const [, sign, value = ''] = /^\s*(==?|!=|>|<)\s*([\w.-]*)$/.exec(rest) ?? [];
  if (sign === '>' || sign === '<') {
    return INTEGER.test(value) ? { key, operator: sign === '>' ? 'Gt' : 'Lt', values: [value] } : undefined;
  }
  if (sign) return { key, operator: sign === '!=' ? 'NotIn' : 'In', values: [value] };
  const [, word, list = ''] = /^\s+(in|notin)\s*\(([\w\s.,-]*)\)$/.exec(rest) ?? [];
  if (word === undefined) return undefined;
  return { key, operator: word === 'in' ? 'In' : 'NotIn', values: list.split(',').map((each) => each.trim()) };
}

/** Reads kubectl's syntax: "app=web,tier in (a,b),!canary". Empty text selects everything. */
export function parseSelector(text: string): LabelSelector {
  if (text.length > SELECTOR_MAX_LENGTH) {
    invalid(`a selector may be at most ${SELECTOR_MAX_LENGTH} characters long`);
  }
  const parts = text.trim() === '' ? [] : text.split(/,(?![^(]*\))/);
  const matchExpressions = parts.map((part) => {
    const requirement = parseRequirement(part.trim());
    if (requirement) return requirement;
    const forms = 'key=value, key!=value, key in (a,b), key notin (a,b), key or !key';
    return invalid(`cannot read ${JSON.stringify(part)} in the selector; use ${forms}`);
  });
  return create(LabelSelectorSchema, { matchExpressions });
}

/** The inverse of parseSelector. */
export function formatSelector(selector: LabelSelector): string {
  const expressions = selector.matchExpressions.map(({ key, operator, values }) => {
    if (operator === 'Exists') return key;
    if (operator === 'DoesNotExist') return `!${key}`;
    if (operator === 'Gt' || operator === 'Lt') return `${key}${operator === 'Gt' ? '>' : '<'}${values[0]}`;
    return `${key} ${operator.toLowerCase()} (${values.join(',')})`;
  });
  return [...Object.entries(selector.matchLabels).map(([key, value]) => `${key}=${value}`), ...expressions].join(',');
}
