import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { packagePath } from '../../../../libs/basics/process/package-path.ts';
import { requireOwnHost } from './origin-checks.ts';
import type { HttpServer } from './server.ts';

const ASSETS = [
  { path: /^\/$/, file: 'index.html', type: 'text/html' },
  { path: /^\/dashboard\.js$/, file: 'dashboard.js', type: 'text/javascript' },
  { path: /^\/dashboard\.css$/, file: 'dashboard.css', type: 'text/css' },
  { path: /^\/icon\.svg$/, file: 'icon.svg', type: 'image/svg+xml' },
];

const HEADERS = {
  'content-security-policy': [
    ...['default-src', 'base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map((rule) => `${rule} 'none'`),
    ...['script-src', 'style-src', 'img-src', 'connect-src'].map((rule) => `${rule} 'self'`),
    "require-trusted-types-for 'script'",
  ].join('; '),
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'cache-control': 'no-cache',
};

/** The dashboard's files hold nothing about the cluster, so they need no token. */
export function addDashboardRoutes(http: HttpServer, url: () => string): void {
  for (const { path, file, type } of ASSETS) {
    http.route('GET', path, async ({ request, response }) => {
      requireOwnHost(request, url());
      const content = await readFile(packagePath('dist', 'dashboard', file));
      const etag = `"${createHash('sha256').update(content).digest('base64url')}"`;
      const isCached = request.headers['if-none-match'] === etag;
      response.writeHead(isCached ? 304 : 200, { ...HEADERS, etag, 'content-type': `${type}; charset=utf-8` });
      response.end(isCached ? undefined : content);
    });
  }
}
