from mlrun_service.command import main

main(prog_name="mlrun-service")
