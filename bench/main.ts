import { writeFile } from 'node:fs/promises';
import { cpus, totalmem } from 'node:os';
import { Argument, Command, InvalidArgumentError } from 'commander';
import { type Figure, formatFigure, median } from './figures.ts';
import { drawChart } from './placement/chart.ts';
import { type CompareOptions, compare } from './placement/compare.ts';
import { compareWithTargets, formatRows } from './placement/targets.ts';
import type { SoakOptions } from './replicas/database.ts';

interface Suite {
  measure(runs: number, options: CompareOptions & SoakOptions): AsyncIterable<Figure>;
}

const SUITES: Readonly<Record<string, () => Promise<Suite>>> = {
  apps: () => import('./apps.ts'),
  commands: () => import('./commands.ts'),
  dashboard: () => import('./dashboard.ts'),
  footprint: () => import('./footprint.ts'),
  kubernetes: () => import('./kubernetes.ts'),
  moves: () => import('./moves.ts'),
  network: () => import('./network.ts'),
  replicas: () => import('./replicas.ts'),
};

function numberLike(pattern: RegExp, expected: string): (text: string) => number {
  return (text) => {
    if (pattern.test(text)) return Number(text);
    throw new InvalidArgumentError(`Expected ${expected}.`);
  };
}

const suites = new Argument('[suites...]', 'what to measure (default: placement and footprint)');
const command = new Command('npm run bench --')
  .addArgument(suites.choices(['placement', ...Object.keys(SUITES)]))
  .option('--runs <n>', 'runs of each measurement', numberLike(/^[1-9]\d?$/, 'a number from 1 to 99'), 3)
  .option('--json', 'print JSON')
  .optionsGroup('For placement, moves, replicas and network:')
  .option(
    '--only <trials>',
    'such as plain,idle or berth; 1gib,pgbench; soak; or idle,starts',
    (text) => text.split(','),
    [],
  )
  .option(
    '--scale <share>',
    'of the nodes and pods, the data, or the Services and durations',
    numberLike(/^(1|0\.(0[1-9]|[1-9])\d*)$/, '0.01 to 1'),
    1,
  )
  .optionsGroup('For replicas:')
  .option('--minutes <n>', 'of the soak', numberLike(/^[1-9]\d{0,3}$/, 'a number from 1 to 9999'), 60)
  .option('--rate <n>', "the soak's transactions a second (default: no limit)", numberLike(/^[1-9]\d*$/, 'a number'))
  .optionsGroup('For placement:')
  .option('--openb <folder>', 'the production trace')
  .option('--chart <file>', 'draw the rates as SVG')
  .parse();
const options = command.opts<CompareOptions & SoakOptions & { json?: boolean; chart?: string }>();
const print = options.json ? console.error : console.log;

const machine = `${cpus().length} × ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}`;
console.error(`${machine}. Medians, with their range.`);
const chosen = command.args.length > 0 ? command.args : ['placement', 'footprint'];

const trials = chosen.includes('placement') ? compare(options) : {};
const targets = compareWithTargets(trials);
if (targets.length > 0) print(formatRows(targets));
if (options.chart) await writeFile(options.chart, drawChart(trials));

const figures = [];
for (const [name, load] of Object.entries(SUITES)) {
  if (!chosen.includes(name)) continue;
  for await (const figure of (await load()).measure(options.runs, options)) {
    figures.push({ ...figure, median: median(figure.samples) });
    print(formatFigure(figure));
  }
}
if (options.json)
  console.log(JSON.stringify({ machine, scale: options.scale, targets, trials, figures }, undefined, 2));
