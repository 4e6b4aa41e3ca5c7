import {
  choiceSetting,
  durationSetting,
  portSetting,
  switchSetting,
  textSetting,
} from '../../../libs/basics/process/settings.ts';
import { parseAntiAffinity } from '../../../libs/decisions/placement/disks/score.ts';

/** Only `berth serve storage-extender` has these. The port, the strategy and the weights have open-local's names. */
export const settings = {
  kubeconfig: textSetting("serve this cluster's kube-scheduler, with no other part of Berth", 'file'),
  inCluster: switchSetting("the same, with the service account of this process's pod"),
  schedulerOnly: switchSetting('answer only the one kube-scheduler beside it: take no Lease, and turn the driver away'),
  port: portSetting('the port for kube-scheduler and the CSI driver', 23_000),
  schedulerStrategy: choiceSetting('whether volumes fill one group first, or spread', ['binpack', 'spread']),
  enabledNodeAntiAffinity: {
    ...textSetting('steers pods from free disks they do not need, as in MountPoint=5,Device=2', 'weights'),
    parse: parseAntiAffinity,
  },
  holdLifetime: durationSetting('how long disk is held for a pod whose node is never heard of', '30s', { minMs: 10 }),
  leaseNamespace: textSetting('where the Lease that elects one replica is', 'name', 'kube-system'),
  tlsCert: textSetting('serve HTTPS with this certificate', 'file'),
  tlsKey: textSetting("the certificate's key", 'file'),
  tlsClientCa: textSetting('admit only clients with a certificate from this authority', 'file'),
};
