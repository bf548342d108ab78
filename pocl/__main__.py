from pocl.cli import main

main()
