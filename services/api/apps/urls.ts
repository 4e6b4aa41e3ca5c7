import type { App } from '../../../gen/berth/v1/app_pb.ts';
import { homeFiles, readIfPresent } from '../../../libs/service/home.ts';
import type { Platform } from './platform.ts';

const USUAL_ROUTER_PORT = '7401';

export async function urlsOf({ home, settings }: Platform, app: App): Promise<string[]> {
  const local = (await readIfPresent(homeFiles.httpAddress(home)))?.toString().trim().split(':').at(-1);
  const port = String(settings.appPort ?? local ?? USUAL_ROUTER_PORT);
  return (app.status?.hosts ?? []).map((host) => `http://${host}${port === '80' ? '' : `:${port}`}/`);
}
