#!/usr/bin/env bash
# Breaks each promise on purpose, in a scratch copy, and shows that a check reports that promise.
# With --check it only makes sure that each edit still fits the code.
set -euo pipefail
cd "$(dirname "$0")/../.."

mode=${1:-}
scratch=${CARGO_TARGET_DIR:-$PWD/target}/mutants
survivors=0

soak() {
    (cd "$scratch/tree" && CARGO_TARGET_DIR=$scratch/target "${CARGO:-cargo}" run --locked --quiet --bin sim -- \
        soak --rollouts "$1" --most-nodes 8 --breaches 1) >"$scratch/soak.log" 2>&1
}

# Each judge prints the line that shows the promise broken.
simulation() {
    soak 3000 || true
    grep -m1 "^make soak .*breach of $1:" "$scratch/soak.log"
}

# For what the API server keeps, and no rule of ours.
api_server() {
    (cd "$scratch/tree" && CARGO_TARGET_DIR=$scratch/target tests/run.sh admission_policies::) >"$scratch/soak.log" 2>&1
    grep -m1 -o "$1: .*" "$scratch/soak.log"
}

# [judge=JUDGE] mutant PROMISE WHAT FILE OLD NEW
mutant() {
    local promise=$1 what=$2 file=$3 old=$4 new=$5 text breach
    text=$(<"$file")
    if [[ $text != *"$old"* || ${text#*"$old"} == *"$old"* ]]; then
        echo "the mutant of $promise no longer fits: $file must have \`$old\` exactly once" >&2
        exit 1
    fi
    [[ $mode == --check ]] && return
    printf '%s\n' "${text/"$old"/"$new"}" >"$scratch/tree/$file"
    breach=$("${judge:-simulation}" "$promise") || true
    cp "$file" "$scratch/tree/$file"
    if [[ $breach ]]; then
        printf '%-4s %s\n     caught by %s\n' "$promise" "$what" "$breach"
    else
        printf '%-4s %s\n     NOT CAUGHT as %s; the run ended with:\n' "$promise" "$what" "$promise"
        tail -n 5 "$scratch/soak.log"
        survivors=$((survivors + 1))
    fi
}

if [[ $mode != --check ]]; then
    rm -rf "$scratch/tree"
    mkdir -p "$scratch/tree"
    git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --target-directory "$scratch/tree"
    soak 100 || { cat "$scratch/soak.log"; echo "the soak fails without a mutant" >&2; exit 1; }
fi

agent=agent/rules/src planner=coordinator/rules/src model=shared/model/src

mutant P1 "A drain goes on without its slot" $agent/goals/stand_down.rs \
    'if cx.seen.slot_of(operation).is_none() {' \
    'if cx.seen.slot_of(operation).is_none() && operation.stage != Stage::Draining {'
mutant P2 "Outages may take the pool one node past its cap" $planner/queue.rs \
    'unavailable >= cap' 'unavailable > cap'
mutant P3 "A silent holder loses its slot" $planner/holders.rs \
    'None if slot.renewed.is_none() =>' 'None if slot.renewed.is_none() || silent =>'
mutant P4 "The cordon does not wait for the claim's protection" $agent/states/protect.rs \
    'protection::protect_claim(cx).or_else' 'protection::protect_claim(cx).filter(|_| false).or_else'
mutant P5 "An undo removes a value instead of putting the old one back" $model/owned.rs \
    'fields.set(field, before);' 'fields.set(field, before.filter(|_| false));'
mutant P6 "A halted image is accepted at the gate" $model/entry.rs \
    'filter(|_| self.hold != Some(Hold::Halted))' 'filter(|_| true)'
mutant P7 "A staged image is not locked again" $agent/host/status.rs \
    'self.locked == Some(false) && !self.composefs' 'self.locked.is_none() && !self.composefs'
mutant P8 "A rollout halts one failure late" $planner/failures.rs \
    'counted >= settings.max_failures' 'counted > settings.max_failures'
mutant P9 "A deferred node gets a slot" $planner/queue.rs \
    'Some(Reason::WaitingForSlot | Reason::OutsideWindow)' 'Some(_)'
mutant P10 "A node leaves its pool with our image still staged" $agent/goals/membership.rs \
    'staging::unstaged(cx.seen).break_value();' 'staging::unstaged(cx.seen).break_value().filter(|_| false);'
mutant P11 "A pod without a controller is evicted" $model/guard.rs \
    '=> Some(Guard::NoController),' '=> None,'
mutant P12 "A slot is freed while its workload recovers" $planner/pipeline.rs \
    'matches!(step, Step::Free { .. })' '!matches!(step, Step::Free { .. })'
mutant P13 "A halt is forgotten with its target" $planner/rollout.rs \
    'Self { halt, earlier_halts,' 'Self { halt: halt.filter(|_| false), earlier_halts,'
judge=api_server mutant P14 "The policy on evictions looks at no pod" deploy/manifests/15-policies.yaml \
    'params.metadata.name == request.name' 'params.metadata.name == request.namespace'

((survivors == 0))
