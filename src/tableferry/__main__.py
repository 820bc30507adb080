from tableferry.cli import main

main()
