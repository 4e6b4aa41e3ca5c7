import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { type AddressInfo, connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { createServer } from 'node:tls';
import { promisify } from 'node:util';
import { AwsClient } from 'aws4fetch';
import { vi } from 'vitest';
import { freePort } from './ports.ts';
import { startProcess } from './processes.ts';

export const S3_KEYS = { AWS_ACCESS_KEY_ID: 'berth-test-id', AWS_SECRET_ACCESS_KEY: 'not-a-real-key' };

export interface S3Server {
  /** Of its one bucket: "http://127.0.0.1:PORT/BUCKET". */
  readonly url: string;
  /** Signs with S3_KEYS. */
  readonly client: AwsClient;
  close(): Promise<void>;
}

/** The same bucket over HTTPS, with a certificate from a CA of its own. The files go in `folder`. */
export async function serveOverTls({ url }: S3Server, folder: string) {
  const { hostname, port, pathname } = new URL(url);
  const request = 'openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256';
  const script = `${request} -subj /CN=ca -keyout ca.key -out ca.crt
    ${request} -subj /CN=s3 -keyout s3.key -out s3.crt -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:${hostname}`;
  await promisify(execFile)('sh', ['-ec', script], { cwd: folder });
  const [key, cert] = await Promise.all(['s3.key', 's3.crt'].map((name) => readFile(join(folder, name))));
  const server = createServer({ key, cert }, (client) =>
    pipeline(client, connect(Number(port), hostname), client, () => {}),
  );
  await once(server.listen(0, hostname), 'listening');
  return {
    url: `https://${hostname}:${(server.address() as AddressInfo).port}${pathname}`,
    caFile: join(folder, 'ca.crt'),
    close: () => void server.close(),
  };
}

/** SeaweedFS with one bucket. A suite gets it with `install_conda weed seaweedfs seaweedfs`. */
export async function startS3(bucket = 'backups', host = '127.0.0.1'): Promise<S3Server> {
  const folder = await mkdtemp(join(tmpdir(), 'berth-s3-'));
  const { AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secretKey } = S3_KEYS;
  const identities = [{ name: 'berth', credentials: [{ accessKey, secretKey }], actions: ['Admin'] }];
  await writeFile(join(folder, 's3.json'), JSON.stringify({ identities }));
  const flags: Record<string, unknown> = {
    ip: host,
    dir: folder,
    'master.peers': 'none',
    'master.telemetry': false,
    'master.volumeSizeLimitMB': 16,
    'volume.max': 50,
    'filer.localSocket': join(folder, 'filer.sock'),
    s3: true,
    's3.config': join(folder, 's3.json'),
    's3.localSocket': join(folder, 's3.sock'),
    's3.port.iceberg': 0,
  };
  for (const part of ['master', 'volume', 'filer', 's3']) {
    for (const port of ['port', 'port.grpc']) flags[`${part}.${port}`] = await freePort();
  }
  const server = startProcess('weed', ['server', ...Object.entries(flags).map(([name, value]) => `-${name}=${value}`)]);
  const close = () => server.stop('SIGKILL').then(() => rm(folder, { recursive: true }));
  const url = `http://${host}:${flags['s3.port']}/${bucket}`;
  const client = new AwsClient({ accessKeyId: accessKey, secretAccessKey: secretKey, service: 's3' });
  async function makeBucket(): Promise<void> {
    const response = await client.fetch(url, { method: 'PUT' });
    if (!response.ok) throw new Error(await response.text());
  }
  await vi.waitFor(makeBucket, { interval: 200, timeout: 60_000 }).catch(async (cause) => {
    await close();
    throw new Error(`SeaweedFS did not start:\n${server.output()}`, { cause });
  });
  return { url, client, close };
}
