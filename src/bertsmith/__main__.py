from bertsmith.cli import main

main()
