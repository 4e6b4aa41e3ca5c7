// Writes the list of kinds' definitions from resource.proto, so that a kind without its file fails to compile.
import { readFileSync, writeFileSync } from 'node:fs';

const proto = readFileSync('proto/berth/v1/resource.proto', 'utf8');
const lines = [...proto.matchAll(/^ +(\w+) (\w+) = \d+ \[\(names\)/gm)]
  .map(([, name, field]) => ({ name: name[0].toLowerCase() + name.slice(1), file: field.replaceAll('_', '-') }))
  .sort((a, b) => a.file.localeCompare(b.file, 'en'))
  .map(({ name, file }) => `export { ${name}Definition } from './${file}.ts';\n`);
writeFileSync('libs/decisions/kinds/builtin/all.ts', `// Written by "npm run generate".\n${lines.join('')}`);
