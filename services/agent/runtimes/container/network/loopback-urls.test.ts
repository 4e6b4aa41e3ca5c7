import { expect, test } from 'vitest';
import { withReachableUrls } from './loopback-urls.ts';

const services = [{ spec: { ports: [{ routerPort: 20001 }, { routerPort: 0 }] } }];

test.each([
  ['redis://default:secret@127.0.0.1:20001', 'redis://default:secret@gateway:20001'],
  ['--db=postgres://berth:x@127.0.0.1:20001/berth', '--db=postgres://berth:x@gateway:20001/berth'],
  ['memcached://127.0.0.1:20001', 'memcached://gateway:20001'],
  ['http://127.0.0.1:8080', 'http://127.0.0.1:8080'],
  ['http://127.0.0.1:200011', 'http://127.0.0.1:200011'],
  ['tcp://127.0.0.1:0', 'tcp://127.0.0.1:0'],
  ['--listen=127.0.0.1:20001', '--listen=127.0.0.1:20001'],
])('%s becomes %s', (given, wanted) => {
  const launch = {
    pod: { config: { services } },
    command: [given],
    args: [given],
    environment: new Map([['A', given]]),
  };
  const { command, args, environment } = withReachableUrls(launch, 'gateway');
  expect([...command, ...args, environment.get('A')]).toEqual([wanted, wanted, wanted]);
});
