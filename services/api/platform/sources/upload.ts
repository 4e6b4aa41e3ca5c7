import { bodyOf } from '../../transport/http/bodies.ts';
import { type Exchange, reply } from '../../transport/http/server.ts';
import type { Platform } from '../context.ts';
import { appFor } from '../find-app.ts';
import { createRelease } from '../releases/store-release.ts';
import { storeUpload } from './store-source.ts';

/** `berth app deploy FOLDER`: makes a release from an uploaded archive. */
export async function uploadFolder(platform: Platform, { request, response, token, params }: Exchange): Promise<void> {
  const caller = await platform.authenticate(token);
  const app = await appFor(platform, caller, 'create', 'apps/source', params);
  const archive = bodyOf(request, { what: 'the archive', maxBytes: platform.settings.maxPushSize });
  const source = await storeUpload(platform, app, archive);
  const spec = { cause: 'folder', author: caller.subject, description: 'Deploy a folder', source };
  reply(response, { release: await createRelease(platform.store, app, spec) });
}
