// Importing this module starts to sample the process, so it is imported at the first scrape and not before.
import { collectDefaultMetrics } from 'prom-client';
import { registry } from './metrics.ts';

/** prom-client's default of 10 ms would keep an idle process awake. */
const EVENT_LOOP_SAMPLE_MS = 100;
const EXPORTED = /^(berth_|process_|nodejs_(heap_size_(used|total)_bytes|eventloop_lag_seconds|gc_duration_seconds)$)/;

collectDefaultMetrics({ register: registry, eventLoopMonitoringPrecision: EVENT_LOOP_SAMPLE_MS });
for (const { name } of registry.getMetricsAsArray()) if (!EXPORTED.test(name)) registry.removeSingleMetric(name);

export const CONTENT_TYPE = registry.contentType;

/** This process's metrics in Prometheus' text format. */
export const scrape = (): Promise<string> => registry.metrics();
