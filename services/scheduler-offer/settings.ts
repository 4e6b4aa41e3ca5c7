import { choiceSetting, durationSetting } from '../../libs/settings/settings.ts';

export const settings = {
  placementStrategy: choiceSetting('how to place pods that name no strategy', ['spread', 'binpack']),
  offerLifetime: durationSetting("how long a node's last offer is used for placement", '20s', { minMs: 10 }),
  bindTimeout: durationSetting('how long the scheduler waits before it sends binds again', '2s', { minMs: 10 }),
  reasonRefresh: durationSetting("how often, at most, a waiting pod's reason is brought up to date", '5s'),
};
