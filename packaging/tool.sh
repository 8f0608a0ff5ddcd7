#!/usr/bin/env bash
# Prints the prefix of one conda-forge package, installing it into the user's cache if it is missing.
set -euo pipefail

package=${1:?usage: tool.sh NAME[=VERSION]}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/bootc-rollout
prefix=$cache/${package/=/-}

# Of several callers one installs and the others wait.
mkdir -p "$cache"
exec 9>"$prefix.lock"
flock 9

if [[ ! -e $prefix/complete ]]; then
    # Set up as shell functions, the clients are named only by these variables.
    conda=$(command -v micromamba || command -v mamba || command -v conda || echo "${MAMBA_EXE:-${CONDA_EXE:-}}")
    if [[ ! -x $conda ]]; then
        echo "$package comes from conda-forge: put micromamba, mamba or conda on PATH" >&2
        exit 1
    fi
    echo "Installing $package into $prefix" >&2
    rm -rf "$prefix"
    "$conda" create --yes --quiet --override-channels --channel conda-forge --prefix "$prefix" "$package" >&2
    touch "$prefix/complete"
fi
echo "$prefix"
