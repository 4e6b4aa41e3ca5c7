import { cpus, totalmem } from 'node:os';
import { Argument, Command } from 'commander';
import { type Figure, formatFigure, median } from './figures.ts';

const SUITES: Readonly<Record<string, () => Promise<{ measure(runs: number): AsyncIterable<Figure> }>>> = {
  apps: () => import('./apps.ts'),
  binds: () => import('./binds.ts'),
  commands: () => import('./commands.ts'),
  footprint: () => import('./footprint.ts'),
  kubernetes: () => import('./kubernetes.ts'),
  moves: () => import('./moves.ts'),
};

const command = new Command('npm run bench --')
  .addArgument(
    new Argument('[suites...]', 'what to measure (default: binds and footprint)').choices(Object.keys(SUITES)),
  )
  .option('--runs <n>', 'runs of each measurement', '3')
  .option('--json', 'print JSON')
  .parse();
const { runs, json } = command.opts<{ runs: string; json?: boolean }>();
if (!/^[1-9]\d?$/.test(runs)) command.error('error: --runs takes a number from 1 to 99');

const machine = `${cpus().length} × ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}`;
console.error(`${machine}. Medians, with their range.`);
const chosen = command.args.length > 0 ? command.args : ['binds', 'footprint'];
const figures = [];
for (const [name, load] of Object.entries(SUITES)) {
  if (!chosen.includes(name)) continue;
  for await (const figure of (await load()).measure(Number(runs))) {
    figures.push({ ...figure, median: median(figure.samples) });
    (json ? console.error : console.log)(formatFigure(figure));
  }
}
if (json) console.log(JSON.stringify({ machine, figures }, undefined, 2));
