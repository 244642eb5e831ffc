from isolcpuset.cli.main import main

main()
