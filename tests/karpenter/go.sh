# shellcheck shell=bash
# Sourced in this directory: finds Go, and sets the flags that the build and the linter share, and so their cache.

if ! command -v go >/dev/null; then
    prefix=$(../../packaging/tool.sh go-nocgo=1.26)
    # If that is an older patch release than go.mod asks for, Go gets the right one as a module.
    export PATH=$prefix/bin:$PATH GOTOOLCHAIN=auto
fi
# Karpenter mostly waits, so compiling quickly is worth more than optimizing.
export CGO_ENABLED=0 GOGC=400 GOFLAGS="-buildvcs=false '-gcflags=all=-N -l -dwarf=false'"
