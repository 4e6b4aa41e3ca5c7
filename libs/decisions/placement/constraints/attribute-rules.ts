// The part of a Berth constraint (`spec.constraints`) that a node's attributes decide.
import type { Constraint } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { own } from '../../../model/resources/metadata.ts';
import type { Labels } from '../../../model/resources/selectors.ts';
import { attributeKeyOf } from '../node.ts';
import { compilePattern } from './patterns.ts';
import { alternativesOf, numberOperand, textOperands } from './validate.ts';

const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?$/;
const COUNTING_OPERATORS = ['UNIQUE', 'MAXPER', 'GROUPBY', 'EXCLUDE'];

/** Whether the rule's result depends on where other pods are. */
export function countsPods(rule: Constraint): boolean {
  return COUNTING_OPERATORS.includes(rule.op);
}

function valueTest(rule: Constraint): (value: string) => boolean {
  const texts = textOperands(rule);
  switch (rule.op) {
    case 'UNIQUE':
    case 'MAXPER':
      return () => true;
    case 'CLUSTER':
    case 'GROUPBY':
      return (value) => texts.includes(value);
    case 'LIKE':
    case 'UNLIKE': {
      const patterns = texts.map(compilePattern);
      return (value) => patterns.some((matches) => matches(value)) === (rule.op === 'LIKE');
    }
    case 'GREATER':
      return (value) => DECIMAL.test(value) && Number(value) > numberOperand(rule);
    default:
      return () => false;
  }
}

/** Tests a node's attributes. For a rule that counts pods, it tells whether the node would pass with no pods. */
export function attributeTest(rule: Constraint): (attributes: Labels) => boolean {
  if (rule.op === 'EXCLUDE') return () => true;
  let test: ((value: string) => boolean) | undefined;
  const key = attributeKeyOf(rule);
  return (attributes) => {
    const value = own(attributes, key);
    // Compiled on first use, since most pods reuse a node index that was built for an earlier pod.
    test ??= valueTest(rule);
    return value !== undefined && test(value);
  };
}

/** Such as "rack MAXPER 2". */
export function formatConstraint(constraint: Constraint): string {
  const format = (rule: Constraint): string => {
    const operand = Number.isNaN(numberOperand(rule)) ? textOperands(rule).join(',') : String(numberOperand(rule));
    return [rule.attribute, rule.op, operand].filter(Boolean).join(' ');
  };
  return alternativesOf(constraint).map(format).join(' or ');
}
