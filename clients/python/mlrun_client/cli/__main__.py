from mlrun_client.cli import main

main()
