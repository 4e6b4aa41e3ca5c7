import type { HistoryCheck } from './check.ts';
import { aFailoverLeavesOneWriter, losingTheControlPlaneStopsNoWriter } from './failover.ts';
import { eachKeyIsLinearizable } from './linearizable.ts';
import { noDiskIsOverbooked, noNodeIsOverbooked, noPodIsBoundTwice, placementResumes } from './placement.ts';
import {
  aCutOffAgentRestartsItsPods,
  noCommandRunsTwice,
  noRunningPodIsRestarted,
  theClusterRecovers,
} from './processes.ts';
import { noAcknowledgedWriteIsLost, noVolumeHasTwoWriters } from './writes.ts';

export const PROMISES = {
  'no acknowledged write is lost': noAcknowledgedWriteIsLost,
  'each key is linearizable': eachKeyIsLinearizable,
  'no pod is bound twice': noPodIsBoundTwice,
  'no node is overbooked': noNodeIsOverbooked,
  'no disk is overbooked': noDiskIsOverbooked,
  'no volume has two writers': noVolumeHasTwoWriters,
  'a failover leaves one writer': aFailoverLeavesOneWriter,
  'losing the control plane stops no writer': losingTheControlPlaneStopsNoWriter,
  'no command runs twice': noCommandRunsTwice,
  'no running pod is restarted': noRunningPodIsRestarted,
  'a cut-off agent restarts its pods': aCutOffAgentRestartsItsPods,
  'placement resumes in time': placementResumes,
  'nothing crashes or stays stuck': theClusterRecovers,
} satisfies Record<string, HistoryCheck>;

export type PromiseName = keyof typeof PROMISES;
