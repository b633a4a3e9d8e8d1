# Process 1 of the trainer container; its arguments are the command. It runs in a busybox that
# the init container copied in, so the image needs no shell. Until the command has started,
# it sets only variables named mlrun_*, so as to change none of the command's.
exec 2> /dev/null

bb() { /.mlrun/busybox "$@"; }

# A numbered mark that the service takes out of the log again. Terminals do not show it.
mark() { printf '\033_%s:%s\033\\\n' "$mlrun_token" "$1"; }

# Reports how the command ended, when, with what code, and any detail.
finish() {
  echo "mlrun $1 ${2:-$EPOCHREALTIME} $3 $4" > /dev/termination-log
  read -r mlrun_marks < /.mlrun/marks
  mark "${mlrun_marks:-0}:end"
  # The Job outlives its pods, and must record a success only for a command that ended by itself.
  [ "$1" != exited ] && [ "$3" = 0 ] && exit 143
  exit "$3"
}

# Not `command -v`: some builds of busybox would answer with one of their own programs.
find_program() (
  case $1 in */*) [ -f "$1" ] && [ -x "$1" ] && echo "$1"; exit ;; esac
  IFS=:
  set -f
  for directory in $PATH; do
    [ -f "$directory/$1" ] && [ -x "$directory/$1" ] && echo "$directory/$1" && exit
  done
  exit 1
)

halt() {
  mlrun_interrupted=yes
  [ "$mlrun_halted" ] && return
  mlrun_halted=$1
  kill -TERM "-$mlrun_pid" || kill -TERM "$mlrun_pid"
  (bb sleep "$mlrun_grace"; kill -KILL "-$mlrun_pid") &
}

# The container runtime holds a line back until it ends, so a mark ends any that is left open.
# Marks also follow much output: a missing one shows that a whole log file was skipped.
tick() {
  marks=0 seen=0
  while bb sleep 0.5; do
    : > /.mlrun/heartbeat
    [ -s /.mlrun-signals/stop ] && kill -USR1 $$
    size=$(bb stat -c %s /.mlrun/recent)
    [ "$size" = "$seen" ] && continue
    seen=$size
    if [ "$size" -gt 65536 ]; then
      : > /.mlrun/recent
      seen=0
    elif [ -z "$(bb tail -c 1 /.mlrun/recent)" ]; then
      continue
    fi
    mark $((marks += 1))
    echo $marks > /.mlrun/marks
  done
}

trap 'finish terminated "" 143' TERM
mark 0
[ -s /.mlrun-signals/stop ] && finish stopped "" 143
mlrun_program=$(find_program "$1") || finish not-started "" 127 "$1"
shift

[ "$MLRUN_OUTPUT_DIR" ] && bb mkdir -p "$MLRUN_OUTPUT_DIR"
if [ "$mlrun_output_link" ] && [ ! -e "$mlrun_output_link" ]; then
  bb mkdir -p "$(bb dirname "$mlrun_output_link")"
  bb ln -s "$MLRUN_OUTPUT_DIR" "$mlrun_output_link"
fi

# One pipe takes both streams, which keeps their lines, and the log's timestamps, in order.
: > /.mlrun/recent
bb mkfifo /.mlrun/output
/.mlrun/busybox tee -a /.mlrun/recent < /.mlrun/output &
mlrun_copier=$!
/.mlrun/busybox setsid "$mlrun_program" "$@" > /.mlrun/output 2>&1 &
mlrun_pid=$!
trap 'halt terminated' TERM
trap 'halt stopped' USR1
trap 'halt timed-out' ALRM
tick &
ticker=$!
if [ "$mlrun_time_limit" ]; then (bb sleep "$mlrun_time_limit"; kill -ALRM $$) & fi

while mlrun_interrupted=; wait $mlrun_pid; code=$?; [ "$mlrun_interrupted" ]; do :; done
ended=$EPOCHREALTIME
trap '' TERM USR1 ALRM
# Under a wrapper such as `sh -c`, the process that saves a checkpoint outlives the first one.
if [ "$mlrun_halted" ]; then
  while kill -0 "-$mlrun_pid"; do bb sleep 0.05; done
fi
kill -KILL "-$mlrun_pid" $ticker
# Daemons in other sessions hold the pipe open. They would die with the container anyway,
# but where the pod shares its process list they cannot be told from a sidecar's processes.
if [ $$ = 1 ]; then
  for process in /proc/[0-9]*; do
    case ${process#/proc/} in 1 | "$mlrun_copier") ;; *) kill -KILL "${process#/proc/}" ;; esac
  done
else
  (bb sleep 2; kill -KILL $mlrun_copier) &
fi
wait $mlrun_copier
if [ "$mlrun_output_link" ] && [ ! -L "$mlrun_output_link" ]; then
  bb cp -a "$mlrun_output_link/." "$MLRUN_OUTPUT_DIR"
fi
finish "${mlrun_halted:-exited}" "$ended" $code
