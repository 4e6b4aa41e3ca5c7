// What `npm start` does, in the same commands a user would type. Its arguments go to `berth up`.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

const berth = fileURLToPath(new URL('../bin/berth.js', import.meta.url));
const example = fileURLToPath(new URL('../examples/shop.yaml', import.meta.url));

async function run(...args) {
  const [code] = await once(
    spawn(process.execPath, [berth, '--context', 'local', ...args], { stdio: 'inherit' }),
    'exit',
  );
  return code === 0;
}

const up = spawn(process.execPath, [berth, 'up', ...process.argv.slice(2)], { stdio: ['ignore', 'pipe', 'inherit'] });
up.on('exit', (code) => process.exit(process.exitCode || (code ?? 1)));
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => up.kill(signal));

for await (const line of createInterface(up.stdout)) {
  console.log(line);
  const httpPort = /^Berth is ready.*HTTP on \S+:(\d+),/.exec(line)?.[1];
  if (httpPort === undefined) continue;
  if ((await run('apply', '-f', example, '--wait')) && (await run('get', 'pods', '-o', 'wide'))) {
    console.log(`\nThe shop answers at http://web.localhost:${httpPort}/`);
    console.log(
      'In another terminal, try "npx berth get pods" or "npx berth logs -f deployment/worker". Ctrl-C stops it all.',
    );
  } else {
    process.exitCode = 1;
    up.kill('SIGINT');
  }
}
