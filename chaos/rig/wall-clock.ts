// Loaded with --import. It moves this process's wall clock by the milliseconds in the file $CLOCK_OFFSET_FILE, which
// it reads at the start and at each SIGUSR2. The monotonic clock and the machine's own are left alone.
import { existsSync, readFileSync } from 'node:fs';

const file = process.env.CLOCK_OFFSET_FILE ?? '';
const readOffsetMs = (): number => (existsSync(file) ? Number(readFileSync(file, 'utf8')) : 0);
let offsetMs = readOffsetMs();
process.on('SIGUSR2', () => {
  offsetMs = readOffsetMs();
});

const realNow = Date.now;
Date.now = () => realNow() + offsetMs;
globalThis.Date = new Proxy(Date, {
  construct: (target, args, newTarget) => Reflect.construct(target, args.length > 0 ? args : [Date.now()], newTarget),
});
