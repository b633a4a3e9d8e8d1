# A replica with a scripted fate. It notes what it does in a file that the service never sees.
me="$MLRUN_ATTEMPT $MLRUN_ROLE-$MLRUN_INDEX"
note() { echo "$KEY $me $*" >> "${EVIDENCE:-$MLRUN_CHECKPOINT_DIR}/$KEY.evidence"; }

code=0
if [ "$MLRUN_ATTEMPT" -le "$FAILURES" ] && [ "$MLRUN_INDEX" = 0 ]; then code=3; fi

note start 0
line=0
while [ $line -lt "$LAST_LINE" ]; do
  line=$((line + 1))
  echo "$me line $line mlrun-metric step=$line x=$((MLRUN_ATTEMPT * 1000000 + line))"
  note printed $line
  if [ $((line % 4)) = 0 ]; then sleep 0.5; fi
done
note exit $code
exit $code
