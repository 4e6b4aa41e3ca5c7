import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, refuse } from '../libs/basics/errors/berth-error.ts';
import { WEB } from '../libs/model/apps/names.ts';
import { addFile, type BuildContext, type BuildOutput, has, printHeading, run } from './build-context.ts';
import { warningsFor } from './warnings.ts';

type Command = readonly [string, ...string[]];

interface Language {
  readonly name: string;
  /** An app with any of these files is in this language. */
  readonly markerFiles: readonly string[];
  /** Resolves to the command for `web` when there is no Procfile, if the language has a usual one. */
  compile(build: BuildContext): Promise<string | undefined>;
}

interface PackageJson {
  readonly scripts?: Record<string, string>;
  readonly dependencies?: object;
  readonly devDependencies?: object;
  readonly optionalDependencies?: object;
  readonly workspaces?: object;
}

async function readPackageJson({ app }: BuildContext): Promise<PackageJson> {
  try {
    return { ...JSON.parse((await readFile(join(app, 'package.json'), 'utf8')).replace(/^\uFEFF/, '')) };
  } catch (error) {
    return refuse(`package.json cannot be read: ${messageOf(error)}`);
  }
}

function installCommand(build: BuildContext): Command {
  if (has(build, 'pnpm-lock.yaml')) return ['pnpm', 'install', '--frozen-lockfile', '--prod=false'];
  if (has(build, 'yarn.lock')) return ['yarn', 'install', '--frozen-lockfile'];
  const locked = has(build, 'package-lock.json') || has(build, 'npm-shrinkwrap.json');
  return ['npm', locked ? 'ci' : 'install', '--include=dev'];
}

async function compileNode(build: BuildContext): Promise<string | undefined> {
  const { scripts, ...needs } = await readPackageJson(build);
  console.log(`Using Node ${process.version}`);
  const variables = {
    npm_config_cache: join(build.cache, 'npm'),
    npm_config_logs_dir: join(build.scratch, 'npm-logs'),
    npm_config_store_dir: has(build, 'pnpm-lock.yaml') ? join(build.cache, 'pnpm') : undefined,
    npm_config_prefer_offline: 'true',
    npm_config_audit: 'false',
    npm_config_fund: 'false',
    npm_config_update_notifier: 'false',
    YARN_CACHE_FOLDER: join(build.cache, 'yarn'),
    ...build.config,
  };
  const install = installCommand(build);
  const [tool] = install;
  const lists = [needs.dependencies, needs.devDependencies, needs.optionalDependencies, needs.workspaces];
  const hooked = ['preinstall', 'install', 'postinstall', 'prepare'].some((name) => scripts?.[name]);
  if (hooked || lists.some((list) => Object.keys(list ?? {}).length > 0)) {
    printHeading(`Installing dependencies with ${tool}`);
    await run(build, install, { variables });
  }
  const script = ['heroku-postbuild', 'build'].find((name) => scripts?.[name]);
  if (script) {
    printHeading(`Running the ${script} script`);
    await run(build, [tool, 'run', script], { variables: { NODE_ENV: 'production', ...variables } });
  }
  if (tool === 'npm' && Object.keys(needs.devDependencies ?? {}).length > 0) {
    await run(build, ['npm', 'prune', '--omit=dev', '--ignore-scripts'], { variables });
  }
  const profile = `export PATH="$HOME/node_modules/.bin:$PATH" NODE_ENV="\${NODE_ENV-production}"\n`;
  await addFile(build, '.profile.d/berth-node.sh', profile);
  return scripts?.start || has(build, 'server.js') ? 'npm start' : undefined;
}

/** Packages go in a plain folder, since a virtual environment cannot be moved. */
async function compilePython(build: BuildContext): Promise<undefined> {
  const variables = { PIP_CACHE_DIR: join(build.cache, 'pip'), PIP_ROOT_USER_ACTION: 'ignore', ...build.config };
  await run(build, ['python3', '--version'], { variables });
  const listed = has(build, 'requirements.txt');
  if (!listed || /^[ \t\uFEFF]*[^\s#]/m.test(await readFile(join(build.app, 'requirements.txt'), 'utf8'))) {
    printHeading('Installing dependencies with pip');
    const wanted = listed ? ['-r', 'requirements.txt'] : ['.'];
    const options = ['--disable-pip-version-check', '--target', '.berth/python'];
    await run(build, ['python3', '-m', 'pip', 'install', ...options, ...wanted], { variables, label: 'pip install' });
  }
  await addFile(build, '.berth/python/bin/python', '#!/bin/sh\nexec python3 "$@"\n', 0o755);
  const profile = [
    'export PATH="$HOME/.berth/python/bin:$PATH"',
    `export PYTHONPATH="$HOME/.berth/python\${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED="\${PYTHONUNBUFFERED-1}"`,
  ];
  await addFile(build, '.profile.d/berth-python.sh', `${profile.join('\n')}\n`);
}

async function compileStatic(build: BuildContext): Promise<string> {
  await addFile(build, '.berth/static-server.mjs', await readFile(new URL('static-server.js', import.meta.url)));
  return `node .berth/static-server.mjs ${has(build, 'public/index.html') ? 'public' : '.'}`;
}

const LANGUAGES: readonly Language[] = [
  { name: 'Node.js', markerFiles: ['package.json'], compile: compileNode },
  { name: 'Python', markerFiles: ['requirements.txt', 'pyproject.toml', 'setup.py'], compile: compilePython },
  { name: 'Static', markerFiles: ['index.html', 'public/index.html'], compile: compileStatic },
  { name: 'Procfile', markerFiles: ['Procfile'], compile: async () => undefined },
];

export async function buildByLanguage(build: BuildContext): Promise<BuildOutput> {
  const [language, ...others] = LANGUAGES.filter(({ markerFiles }) => markerFiles.some((file) => has(build, file)));
  const dockerfileUnused =
    has(build, 'Dockerfile') &&
    "the Dockerfile needs a node with a container engine, and an app that is not a tenant's";
  if (language === undefined) {
    const markerFiles = LANGUAGES.flatMap((each) => each.markerFiles).join(', ');
    refuse(dockerfileUnused || `cannot tell how to build this: it has no Dockerfile, and none of ${markerFiles}`);
  }
  if (dockerfileUnused) console.log(`warning: ${dockerfileUnused}`);
  printHeading(`${language.name} app detected`);
  if (others.some(({ compile }) => compile === compilePython)) {
    console.log('warning: its Python dependencies are not installed, since only one language is built');
  }
  for (const warning of await warningsFor(build)) console.log(`warning: ${warning}`);
  const web = await language.compile(build);
  return { language: language.name, defaults: new Map(web ? [[WEB, web]] : []) };
}
