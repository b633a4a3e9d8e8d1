#!/usr/bin/env bash
# Fails if protos/ would break a client of the released API. Usage: check_breaking.sh BUF
# With --release, first makes today's protos the released API.
set -euo pipefail
released=protos/released.binpb.gz
if [ "${2:-}" = --release ]; then
  "$1" build protos --exclude-source-info --output "$released"
fi
"$1" breaking protos --against "$released"
