import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Scenario } from './scenarios.ts';

/** The trace's files have only numbers and plain words, so nothing is quoted. */
async function readTable<Column extends string>(path: string, columns: Column[]): Promise<Record<Column, number>[]> {
  const lines = (await readFile(path, 'utf8')).split('\n').map((line) => line.trim());
  const [header = [], ...rows] = lines.filter(Boolean).map((line) => line.split(','));
  return rows.map((row, index) => {
    const cells = columns.map((column) => {
      const value = Number(row[header.indexOf(column)] || Number.NaN);
      if (Number.isNaN(value)) throw new Error(`${path}: row ${index + 1} has no number under "${column}"`);
      return [column, value];
    });
    return Object.fromEntries(cells);
  });
}

/** Alibaba's production trace, packed in file order with each node's GPUs pooled. */
export async function readOpenb(folder: string, scale: number): Promise<Scenario> {
  const sizes = ['cpu_milli', 'memory_mib'] as const;
  const nodes = await readTable(join(folder, 'openb_node_list_all_node.csv'), [...sizes, 'gpu']);
  const pods = await readTable(join(folder, 'openb_pod_list_default.csv'), [...sizes, 'num_gpu', 'gpu_milli']);
  const isKept = (_: unknown, index: number): boolean => (index * scale) % 1 < scale;
  return {
    overfull: true,
    nodes: nodes
      .filter(isKept)
      .map((row) => ({ cpu: row.cpu_milli, memory: row.memory_mib, gpu: row.gpu * 1_000, zone: 'z0', diskGiB: 0 })),
    groups: pods.filter(isKept).map((row, index) => ({
      name: `p${index}`,
      cpu: row.cpu_milli,
      memory: row.memory_mib,
      gpu: row.num_gpu * row.gpu_milli,
    })),
  };
}
