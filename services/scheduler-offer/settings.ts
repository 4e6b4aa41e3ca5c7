import { choiceSetting, durationSetting, textSetting } from '../../libs/basics/process/settings.ts';
import { parseAntiAffinity } from '../../libs/decisions/placement/disks/score.ts';

export const settings = {
  placementStrategy: choiceSetting('how to place pods that name no strategy', ['spread', 'binpack']),
  diskAntiAffinity: {
    ...textSetting('steers pods with claims from free disks they do not need, as in MountPoint=5,Device=2', 'weights'),
    parse: parseAntiAffinity,
  },
  offerLifetime: durationSetting("how long a node's last offer is used for placement", '20s', { minMs: 10 }),
  bindTimeout: durationSetting('how long the scheduler waits before it sends binds again', '2s', { minMs: 10 }),
  reasonRefresh: durationSetting("how often, at most, a waiting pod's reason is brought up to date", '5s'),
};
