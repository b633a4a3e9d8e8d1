# Keeps the pod's volumes readable for $1 seconds after the launcher's last heartbeat.
trap 'exit 0' TERM
while [ $(($(date +%s) - $(stat -c %Y /.mlrun/heartbeat))) -lt "$1" ]; do
  sleep 2 &
  wait $!
done
