import { median, show } from '../figures.ts';
import { type Runs, samplesOf } from './targets.ts';
import type { TrialName } from './trials.ts';

const SCENARIOS = {
  plain: '100 workloads of 100',
  singles: 'Single pods of varied sizes',
  apart: 'Zone spread and host anti-affinity',
  openb: 'Production trace',
};
const SYSTEMS = {
  berth: ['Berth', '#2f7de1'],
  nomad: ['Nomad', '#3fa679'],
  kubernetes: ['Kubernetes', '#9a86d1'],
};
const [WIDTH, LEFT, BARS_WIDTH, LINE] = [720, 100, 540, 22];

/** Durable binds a second as an SVG: a bar for each median and a line over its range. It reads on light and dark. */
export function drawChart(runs: Runs): string {
  const fastest = Math.max(
    1,
    ...Object.keys(SCENARIOS).flatMap((scenario) => samplesOf(runs, `${scenario}/berth` as TrialName)),
  );
  const xOf = (rate: number): number => Math.round(LEFT + (rate / fastest) * BARS_WIDTH);
  const shapes: string[] = [];
  let y = 0;
  for (const [scenario, title] of Object.entries(SCENARIOS)) {
    y += LINE * 1.5;
    shapes.push(`<text y="${y}" font-weight="600">${title}</text>`);
    for (const [system, [name, colour]] of Object.entries(SYSTEMS)) {
      const rates = samplesOf(runs, `${scenario}/${system}` as TrialName);
      if (rates.length === 0) continue;
      y += LINE;
      const [least, most] = [xOf(Math.min(...rates)), xOf(Math.max(...rates))];
      shapes.push(
        `<text x="${LEFT - 8}" y="${y}" text-anchor="end">${name}</text>`,
        `<rect x="${LEFT}" y="${y - 13}" width="${xOf(median(rates)) - LEFT}" height="16" rx="2" fill="${colour}"/>`,
        `<path d="M${least} ${y - 5}H${most}" stroke="#7d8590" stroke-width="2"/>`,
        `<text x="${most + 8}" y="${y}">${show(median(rates))}</text>`,
      );
    }
  }
  const style = 'font-family="system-ui, sans-serif" font-size="13" fill="#7d8590"';
  const head = `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y + LINE}" ${style}>`;
  return [head, '<title>Durable binds a second</title>', ...shapes, '</svg>\n'].join('\n');
}
