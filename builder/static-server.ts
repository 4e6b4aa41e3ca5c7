// Copied into the slug of a static site, so it imports nothing but Node.
import { createReadStream } from 'node:fs';
import { realpath, stat } from 'node:fs/promises';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { extname, join, sep } from 'node:path';
import { pipeline } from 'node:stream/promises';

const TYPES = new Map(
  Object.entries({
    'text/html; charset=utf-8': '.html .htm',
    'text/css; charset=utf-8': '.css',
    'text/javascript; charset=utf-8': '.js .mjs',
    'text/plain; charset=utf-8': '.txt .md',
    'application/json': '.json .map .webmanifest',
    'application/xml': '.xml',
    'application/pdf': '.pdf',
    'application/wasm': '.wasm',
    'image/svg+xml': '.svg',
    'image/png': '.png',
    'image/jpeg': '.jpg .jpeg',
    'image/gif': '.gif',
    'image/webp': '.webp',
    'image/avif': '.avif',
    'image/x-icon': '.ico',
    'font/woff': '.woff',
    'font/woff2': '.woff2',
    'video/mp4': '.mp4',
  }).flatMap(([type, extensions]) => extensions.split(' ').map((extension) => [extension, type])),
);

const root = await realpath(process.argv[2] ?? '.');

/** Throws for whatever is not to be served: hidden files, and links that lead out of the site. */
async function serve(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
  const { pathname, search } = new URL(`http://site${request.url}`);
  const path = decodeURIComponent(pathname);
  if (/\/\.(?!well-known\/)/.test(path)) throw new Error('hidden');
  const file = await realpath(join(root, path, path.endsWith('/') ? 'index.html' : ''));
  if (!file.startsWith(root + sep)) throw new Error('outside');
  const found = await stat(file);
  if (found.isDirectory())
    return response.writeHead(301, { location: `./${pathname.split('/').at(-1)}/${search}` }).end();
  const etag = `"${found.size}-${found.mtimeMs}"`;
  if (request.headers['if-none-match'] === etag) return response.writeHead(304, { etag }).end();
  const type = TYPES.get(extname(file).toLowerCase()) ?? 'application/octet-stream';
  response.writeHead(200, { etag, 'content-type': type, 'content-length': found.size, 'cache-control': 'no-cache' });
  return request.method === 'HEAD' ? response.end() : pipeline(createReadStream(file), response);
}

const server = createServer((request, response) => {
  if (request.method !== 'GET' && request.method !== 'HEAD') response.writeHead(405, { allow: 'GET, HEAD' }).end();
  else {
    serve(request, response).catch(() => {
      if (!response.headersSent) response.writeHead(404, { 'content-type': 'text/plain' }).end('Not found\n');
    });
  }
}).listen(Number(process.env.PORT));
process.on('SIGTERM', () => server.close());
