import { Argument, type Command } from 'commander';
import { addExamples } from '../options/common.ts';

/** Each script passes the words typed so far to `berth complete`, and offers the lines that it prints. */
const SCRIPTS = {
  bash: `_berth() {
  local candidate
  COMPREPLY=()
  while IFS= read -r candidate; do
    COMPREPLY+=("$candidate")
  done < <(berth complete -- "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _berth berth`,

  zsh: `#compdef berth
_berth() {
  local -a candidates
  candidates=(\${(f)"$(berth complete -- "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#candidates )); then compadd -a candidates; else _files; fi
}
if [[ $funcstack[1] == _berth ]]; then _berth; else compdef _berth berth; fi`,

  fish: `function __berth_candidates
  set -l partial (commandline -ct)
  set -l candidates (berth complete -- (commandline -opc)[2..] "$partial" 2>/dev/null)
  if set -q candidates[1]; printf '%s\\n' $candidates; else; __fish_complete_path "$partial"; end
end
complete -c berth -f -a '(__berth_candidates)'`,
};

export function register(program: Command): void {
  const command = program
    .command('completion')
    .description("Print a script that completes commands, options and objects' names in your shell.")
    .addArgument(new Argument('<shell>', 'the shell to print it for').choices(Object.keys(SCRIPTS)))
    .action((shell: keyof typeof SCRIPTS) => console.log(SCRIPTS[shell]));
  addExamples(
    command,
    'source <(berth completion bash)   # in ~/.bashrc; the same goes for zsh',
    'berth completion fish > ~/.config/fish/completions/berth.fish',
  );
}
