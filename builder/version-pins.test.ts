import { expect, test } from 'vitest';
import { pinsIn, warningAbout } from './version-pins.ts';

const INSTALLED = { Python: '3.11.2', Node: '20.20.2', npm: '10.8.2', Ruby: '3.1.2' };
const complaints = (file: string, text: string) =>
  pinsIn(file, text).flatMap((pin) => warningAbout(pin, INSTALLED[pin.tool]) ?? []);
const requiring = (range: string) => `[project]\nrequires-python = "${range}"\n`;

test.each([
  ['.python-version', '# ours\n3.11\n', '3.12'],
  ['.python-version', 'system', '3.1'],
  ['runtime.txt', 'python-3.11.2', 'python-3.11.9'],
  ['.nvmrc', 'v20', '22.1.0 # new'],
  ['.tool-versions', 'terraform 1.0\nnodejs 20.20.2', 'nodejs 20.20.2\npython 3.13.0 3.11.2'],
  ['mise.toml', '[tools]\nnode = "20"', '[tools]\npython = { version = "3.9" }'],
  ['package.json', '{"engines": {"node": "^18 || >=20.1", "vscode": "1"}}', '{"engines": {"node": "22.x"}}'],
  ['package.json', '{"packageManager": "npm@10.8.2+sha512.ab"}', '{"volta": {"npm": "9.0.0"}}'],
  ['package.json', '{"engines": []}', '{"devEngines": {"runtime": {"name": "node", "version": ">=24"}}}'],
  ['pyproject.toml', requiring('>=3.9, <3.12'), requiring('>=3.9,<3.11')],
  ['pyproject.toml', requiring('~=3.9'), requiring('~=3.9.1')],
  ['pyproject.toml', requiring('>3.11'), requiring('<=3.11')],
  ['pyproject.toml', requiring('==3.11.*,!=3.10.*'), requiring('>=3.8,!=3.11.*')],
  ['pyproject.toml', 'python = "^3.10"', 'python = "^3.12"'],
  ['Pipfile', 'python_version = "3.11"', 'python_full_version = "3.11.4"'],
  ['environment.yml', '  - python=3.11', '  - python=3.12'],
  ['Gemfile', 'ruby "~> 3.0"', "ruby '3.3.0'"],
])('%s: %j is met, and %j is not', (file, met, unmet) => {
  expect(complaints(file, met)).toEqual([]);
  expect(complaints(file, unmet)).toEqual([expect.stringMatching(/asks for .*, but the build has \d/)]);
});

test('a pin on a tool that is missing, or that is no version, is reported too', () => {
  expect(complaints('.go-version', '1.22')).toEqual(['.go-version asks for Go "1.22", and the build has no Go']);
  expect(complaints('.python-version', 'pypy3.10')).toEqual([
    '.python-version asks for Python "pypy3.10", which cannot be checked: the build has 3.11.2',
  ]);
});
