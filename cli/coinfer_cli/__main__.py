from coinfer_cli.main import main

main()
