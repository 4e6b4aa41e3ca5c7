// One trial in a process of its own, so that none inherits another's warm code or garbage.
import { withRig } from '../rig.ts';
import { TRIALS, type TrialName } from './trials.ts';

const [name, options = '{}'] = process.argv.slice(2);
const results = await withRig((rig) => TRIALS[name as TrialName](rig, JSON.parse(options)));
process.stdout.write(`${JSON.stringify(results)}\n`, () => process.exit());
