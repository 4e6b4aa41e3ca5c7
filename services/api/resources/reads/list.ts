import { createScope } from '../../../../libs/basics/async/wait.ts';
import { invalid } from '../../../../libs/basics/errors/berth-error.ts';
import type { AnyObject } from '../../../../libs/model/resources/kinds.ts';
import type { Caller } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { type Cursor, endOf, parseCursor } from './cache/history.ts';
import { openSelection, readPage, type SelectionOptions } from './selection.ts';
import { authorizeRead } from './visibility.ts';

const DEFAULT_PAGE_SIZE = 500;
const PAGE_SIZE_MAX = 5_000;

export interface ListOptions extends SelectionOptions {
  readonly pageSize?: number;
  readonly pageToken?: string;
}

export interface ListPage {
  readonly objects: AnyObject[];
  readonly revision: string;
  /** Empty on the last page. */
  readonly nextPageToken: string;
}

/** No key has a NUL in it. */
function formatPageToken(after: string, revision: bigint): string {
  return Buffer.from(`${after}\0${revision}`).toString('base64url');
}

function parsePageToken(token: string): { after: string; from: Cursor | undefined } {
  if (token === '') return { after: '', from: undefined };
  const [after = '', revision] = Buffer.from(token, 'base64url').toString().split('\0');
  if (revision === undefined) invalid('the page token is not one that this server gave; list again');
  return { after, from: endOf(parseCursor(revision).revision) };
}

/** One page, in order of namespace and name. It shows the state at the first page's revision, or fails as OutOfRange. */
export async function listObjects(api: Api, caller: Caller, options: ListOptions): Promise<ListPage> {
  await authorizeRead(api, caller, 'list', options);
  const limit = options.pageSize || DEFAULT_PAGE_SIZE;
  if (limit < 0 || limit > PAGE_SIZE_MAX) invalid(`a page holds at most ${PAGE_SIZE_MAX} objects`);
  const { after, from } = parsePageToken(options.pageToken ?? '');
  const scope = createScope(options.signal);
  try {
    const selection = await openSelection(api, caller, { ...options, signal: scope.signal }, from);
    const revision = from?.revision ?? selection.revision();
    const state = selection.cache.stateAt(revision);
    await selection.visibility.catchUp();
    const { objects, continueAfter } = readPage(selection, { state, revision, after, limit });
    if (continueAfter === undefined) return { objects, revision: `${revision}`, nextPageToken: '' };
    selection.cache.keepForPaging(revision, state);
    return { objects, revision: `${revision}`, nextPageToken: formatPageToken(continueAfter, revision) };
  } finally {
    scope.abort('answered');
  }
}
