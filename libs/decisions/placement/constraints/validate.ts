// Validates Berth's constraints (`spec.constraints`) at admission, and reads their operands.
import type { Constraint } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { isTooCostly, PATTERN_MAX_LENGTH } from './patterns.ts';

const RULES_MAX = 64;
const VALUES_MAX = 256;
const PATTERNS_MAX = 32;
const OPERATORS = ['UNIQUE', 'MAXPER', 'CLUSTER', 'GROUPBY', 'LIKE', 'UNLIKE', 'GREATER', 'EXCLUDE'];

export interface ConstraintProblem {
  /** Relative to the list: "[0].op". */
  readonly field: string;
  readonly message: string;
}

/** The constraint's rules. At least one must hold. */
export function alternativesOf(constraint: Constraint): readonly Constraint[] {
  return constraint.anyOf.length > 0 ? constraint.anyOf : [constraint];
}

/** NaN unless the operand is a number. */
export function numberOperand({ value }: Constraint): number {
  return value?.kind.case === 'numberValue' ? value.kind.value : Number.NaN;
}

/** Empty unless the operand is text or a list of nothing but text. */
export function textOperands({ value }: Constraint): string[] {
  const items = value?.kind.case === 'listValue' ? value.kind.value.values : [value];
  const texts = items.flatMap((item) => (item?.kind.case === 'stringValue' ? [item.kind.value] : []));
  return texts.length === items.length ? texts : [];
}

function checkTexts(rule: Constraint): string | undefined {
  const { op } = rule;
  const texts = textOperands(rule);
  const needsList = op === 'GROUPBY' || op === 'EXCLUDE';
  if (texts.length === 0 || (needsList && rule.value?.kind.case !== 'listValue')) {
    return `${op} needs ${needsList ? '' : 'text or '}a list of text that is not empty; put numbers in quotes`;
  }
  if (texts.length > VALUES_MAX) return `${op} takes at most ${VALUES_MAX} values`;
  if (op === 'EXCLUDE' && texts.some((text) => text.indexOf(':') < 1)) {
    return 'EXCLUDE needs pod labels written as "key:value"';
  }
  if (op !== 'LIKE' && op !== 'UNLIKE') return undefined;
  if (texts.length > PATTERNS_MAX) return `${op} takes at most ${PATTERNS_MAX} patterns`;
  if (texts.some((text) => text.length > PATTERN_MAX_LENGTH)) {
    return `a pattern may be at most ${PATTERN_MAX_LENGTH} characters long`;
  }
  return texts.some(isTooCostly) ? 'this pattern repeats too much; use smaller counts in {…}' : undefined;
}

function checkOperand(rule: Constraint): string | undefined {
  const number = numberOperand(rule);
  switch (rule.op) {
    case 'UNIQUE':
      return rule.value && rule.value.kind.case !== 'nullValue' ? 'UNIQUE takes no value; use MAXPER' : undefined;
    case 'MAXPER':
      return Number.isInteger(number) && number >= 1 ? undefined : 'MAXPER needs a whole number of 1 or more';
    case 'GREATER':
      return Number.isFinite(number) ? undefined : 'GREATER needs a number, without quotes';
    default:
      return checkTexts(rule);
  }
}

function checkRule(rule: Constraint, path: string): ConstraintProblem[] {
  const problem = (field: string, message: string): ConstraintProblem[] => [{ field: `${path}.${field}`, message }];
  if (rule.anyOf.length > 0) return problem('anyOf', 'groups do not nest; list these rules in the outer anyOf');
  if (rule.op === '') return problem('op', 'a constraint needs an op, or an anyOf with at least one rule');
  if (rule.op === 'TOLERATION') return problem('op', "write a toleration under the pod's tolerations");
  if (!OPERATORS.includes(rule.op)) {
    return problem('op', `${JSON.stringify(rule.op.slice(0, 32))} is not one of ${OPERATORS.join(', ')}`);
  }
  if (rule.op === 'EXCLUDE' && rule.attribute !== '' && rule.attribute !== 'hostname') {
    return problem('attribute', 'EXCLUDE looks at one node at a time, so it takes no attribute');
  }
  if (rule.op !== 'EXCLUDE' && rule.attribute === '') {
    return problem('attribute', `${rule.op} needs the name of a node label, or "hostname"`);
  }
  const message = checkOperand(rule);
  return message === undefined ? [] : problem('value', message);
}

/** Lists every mistake in a pod's constraints. */
export function checkConstraints(constraints: readonly Constraint[]): ConstraintProblem[] {
  if (constraints.flatMap(alternativesOf).length > RULES_MAX) {
    return [{ field: '', message: `a pod may have at most ${RULES_MAX} rules` }];
  }
  return constraints.flatMap((constraint, index) => {
    if (constraint.anyOf.length === 0) return checkRule(constraint, `[${index}]`);
    if (constraint.op !== '' || constraint.attribute !== '' || constraint.value !== undefined) {
      return [{ field: `[${index}].anyOf`, message: 'a constraint is either one rule or an anyOf, not both' }];
    }
    return constraint.anyOf.flatMap((rule, position) => checkRule(rule, `[${index}].anyOf[${position}]`));
  });
}
