import { describe, expect, onTestFinished, test } from 'vitest';
import { createTable } from '../../../services/agent/network/rules/table.ts';
import { createNamespace, notIsolated } from './namespaces.ts';

const BASE = {
  chains: { input: { hook: 'type filter hook input priority filter', rules: ['tcp dport vmap @ports'] } },
  sets: { ports: 'type inet_service : verdict' },
};
const closing = (port: number, chain: string) => ({
  chains: { [chain]: { rules: ['meta l4proto tcp reject with tcp reset'] } },
  elements: { ports: [`${port} : goto ${chain}`] },
});

describe.skipIf(notIsolated)('the table', () => {
  async function setUp() {
    const machine = await createNamespace('machine');
    onTestFinished(machine.close);
    await machine.listen(80);
    const scripts: string[] = [];
    const table = createTable((script) => machine.nft(script).finally(() => scripts.push(script)));
    table.put('base', BASE);
    const answer = () => table.commit().then(() => machine.dial('127.0.0.1', 80));
    return { machine, table, scripts, answer };
  }

  test('sends only what changed, and keeps an element until its last owner drops it', async () => {
    const { table, scripts, answer } = await setUp();
    expect(await answer()).toBe('machine 127.0.0.1');
    table.put('first', closing(80, 'one'));
    table.put('second', closing(80, 'two'));
    expect(await answer()).toBe('refused');
    table.put('first', undefined);
    expect(await answer()).toBe('refused');
    table.put('second', undefined);
    table.put('base', BASE);
    expect(await answer()).toBe('machine 127.0.0.1');
    await table.commit();
    const [, ...changes] = scripts.filter((script) => !script.startsWith('list'));
    expect(changes).toHaveLength(3);
    expect(changes.join()).not.toContain('input');
  });

  test('an audit finds what another program changed, and nothing else', async () => {
    const { machine, table } = await setUp();
    table.put('first', closing(80, 'one'));
    table.put('second', closing(81, 'two'));
    const damages = {
      'delete element inet berth ports { 80 }': 'set ports has other elements',
      'insert rule inet berth input accept': 'chain input has other rules',
      'add chain inet berth input { policy drop; }': 'chain input has another policy',
      'add chain inet berth more': 'it has other chains',
      'add table inet berth { flags dormant; }': 'it is dormant',
      'flush ruleset': 'it is missing',
    };
    for (const [damage, finding] of Object.entries(damages)) {
      await table.commit();
      table.put('uncommitted', closing(82, 'three'));
      expect(await table.audit()).toBeUndefined();
      table.put('uncommitted', undefined);
      await machine.nft(damage);
      expect(await table.audit()).toBe(finding);
      table.invalidate();
    }
  });

  test('is replaced whole when a change fails because another program flushed it', async () => {
    const { machine, table, answer } = await setUp();
    await table.commit();
    await machine.nft('flush ruleset');
    table.put('first', closing(80, 'one'));
    expect(await answer()).toBe('refused');
  });
});
