import { collectDefaultMetrics, type Metric, Registry } from 'prom-client';
import { metrics } from './metrics.ts';

/** prom-client's default of 10 ms would keep an idle process awake. */
const EVENT_LOOP_SAMPLE_MS = 100;
const PROCESS_METRICS = /^(process_|nodejs_(heap_size_(used|total)_bytes|eventloop_lag_seconds|gc_duration_seconds)$)/;

const registry = new Registry();
collectDefaultMetrics({ register: registry, eventLoopMonitoringPrecision: EVENT_LOOP_SAMPLE_MS });
for (const { name } of registry.getMetricsAsArray()) if (!PROCESS_METRICS.test(name)) registry.removeSingleMetric(name);
for (const { name, help, type, samples } of Object.values(metrics)) {
  // A registry asks no more of a metric than its name and `get`.
  registry.registerMetric({ name, get: () => ({ name, help, type, values: samples() }) } as unknown as Metric);
}

export const CONTENT_TYPE = registry.contentType;

/** This process's metrics in Prometheus' text format. Import this module at the first scrape, not before. */
export const scrape = (): Promise<string> => registry.metrics();
