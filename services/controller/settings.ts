import { durationSetting, integerSetting } from '../../libs/basics/process/settings.ts';
import { platformSettings } from './platform/settings.ts';

export const settings = {
  nodeUnknownAfter: durationSetting('silence after which a node is no longer Ready', '20s', { minMs: 100 }),
  replacePodsAfter: durationSetting("silence after which a node's stateless pods are replaced", '60s'),
  replaceRate: integerSetting('most pods of lost nodes to replace in a second; 0 replaces none', 50, 1_000_000),
  drainAbandonedAfter: durationSetting("how long a drain's extra pods outlive the client that asked for it", '30s'),
  jobBackoff: durationSetting("wait before a Job's failed pod is replaced; it doubles with each failure", '10s'),
  autoscalePeriod: durationSetting("how often each autoscaler reads its pods' CPU use", '15s', { minMs: 100 }),
  volumeRetry: durationSetting('how often growth, a snapshot or a claim that found no room is tried again', '5s', {
    minMs: 10,
  }),
  moveGiveUpAfter: durationSetting('how long a move may keep failing', '60s'),
  backupGiveUpAfter: durationSetting('how long a backup or a restore test waits for what is in its way', '5m'),
  replicaRebuildAfter: durationSetting('how long a replica may be silent or failing before it is rebuilt', '10m'),
  eventTtl: durationSetting('how long an event is kept', '1h'),
  eventsMax: integerSetting('most events kept; the oldest go first', 10_000, 1_000_000),
  endedPodsMax: integerSetting('most ended pods kept; the oldest go first', 5_000, 1_000_000),
  sweepPeriod: durationSetting('how often old events and ended pods are looked for', '30s', { minMs: 10 }),
  ...platformSettings,
};
