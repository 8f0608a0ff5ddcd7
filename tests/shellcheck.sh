#!/usr/bin/env bash
# Runs shellcheck on every shell script, known by its name or its first line.
set -euo pipefail
cd "$(dirname "$0")/.."

shellcheck=$(packaging/tool.sh shellcheck)/bin/shellcheck
{
    git ls-files '*.sh'
    git grep --line-number --extended-regexp '^#!.*[/ ](ba|da)?sh( |$)' | sed -n 's/^\([^:]*\):1:.*/\1/p'
} | sort --unique | xargs --delimiter '\n' "$shellcheck" --external-sources
