# The init container. Its arguments are the settings and the launcher, both as text.
set -e
trap 'exit 143' TERM
cp /bin/busybox /.mlrun/busybox
printf '%s\n' "$1" "$2" > /.mlrun/launcher.sh
eval "$1"
: > /.mlrun/heartbeat
chmod a+rw /.mlrun/heartbeat
# The kubelet makes this directory as root, and the trainer may be anyone.
chmod a+rwx /mlrun/checkpoints 2> /dev/null || true

if [ "$mlrun_await_code" ]; then
  until [ -e /.mlrun/code-delivered ]; do sleep 0.1; done
fi

# No trainer starts before every peer has a node and a name. The name of a peer that has
# already finished is gone again, so the service then says `go`.
domain=$(hostname -d)
for group in $mlrun_peers; do
  for index in $(seq 0 $((${group#*:} - 1))); do
    needed=1 tries=0
    until [ $needed = 0 ] || [ -s /.mlrun-signals/go ]; do
      if nslookup "${group%:*}-$index.$domain" | grep -q '^Name:'; then
        needed=$((needed - 1))
      else
        # Each of the cluster's name servers may remember this failure for a while.
        needed=5
        if [ $((tries += 1)) -lt 25 ]; then sleep 0.2; else sleep 1; fi
      fi
    done
  done
done
