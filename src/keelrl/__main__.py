from keelrl.cli.main import main

main()
