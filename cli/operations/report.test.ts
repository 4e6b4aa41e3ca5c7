import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { NodeResultSchema, OperationSchema } from '../../gen/berth/v1/operation_pb.ts';
import { describeProgress } from './progress.ts';
import { formatNodes, formatReport, reportAsJson } from './report.ts';

const operation = create(OperationSchema, {
  metadata: { name: 'op' },
  status: { steps: [{ name: 's', phase: 'Running' }] },
});
const stateOf = (...results: object[]) => ({
  operation,
  results: results.map((result, index) =>
    create(NodeResultSchema, { step: 's', node: `n${index + 1}`, phase: 'Succeeded', ...result }),
  ),
});
const numbered = (prefix: string, from: number, to: number, width = 0) =>
  Array.from({ length: to - from + 1 }, (_, index) => prefix + String(from + index).padStart(width, '0'));

test('only unbroken runs of names are folded', () => {
  const names = [...numbered('n', 7, 12), 'n14', 'n', 'db', ...numbered('r', 5, 11, 2)];
  expect(formatNodes(names.toReversed())).toBe('db, n, n[7-12], n14, r[05-11]');
});

test("a node's output cannot drive the terminal", () => {
  const hostile = { output: Buffer.from('\x1b[2Jhi\tthere\r\nover\rwritten'), message: '\x1b]0;x\x07' };
  expect(formatReport(stateOf(hostile))).toBe(
    '==> n1: succeeded (\\u001b]0;x\\u0007)\n\\u001b[2Jhi\tthere\nover\\u000dwritten\n',
  );
});

test('outputs that differ only past the part that was kept are not called equal', () => {
  const cut = (outputDigest: string) => ({ output: Buffer.from('start'), outputSize: 9000n, outputDigest });
  const report = formatReport(stateOf(cut('a'), cut('b'), cut('a')));
  expect(report.match(/^==> .*/gm)).toEqual(['==> n1, n3 (2 nodes): succeeded', '==> n2: succeeded']);
  expect(report).toContain('[9000 bytes in all; see "berth operation logs op --step s --node n2"]');
});

test('JSON carries text as text, and other bytes in base64', () => {
  const { results } = reportAsJson(stateOf({ output: Buffer.from('é') }, { output: Buffer.from([0xff, 0]) }));
  expect(results).toMatchObject([{ output: 'é' }, { outputBase64: '/wA=' }]);
});

test("progress names the few nodes that are left, with a handler's own report", () => {
  const running = { phase: 'Running', progress: { message: 'copying', done: 1n, total: 4n } };
  expect(describeProgress(stateOf({}, running, { phase: 'Waiting' }))).toBe(
    '1 of 3 done: 1 succeeded, 1 running (n2: copying 25%), 1 waiting (n3)',
  );
});
