import { gauge } from './instruments.ts';

/** Every metric that Berth exports. No label holds the name of a namespace, or of anything in one. */
export const metrics = {
  build: gauge('berth_build_info', ['version'], 'Always 1.'),
  leading: gauge('berth_service_leading', ['service'], "1 while this replica does the service's work, 0 on standby."),
  problems: gauge('berth_service_problems', ['service'], 'Problems that /healthz lists.'),
  busConnected: gauge('berth_bus_connected', [], '1 while this process reaches NATS.'),
};
