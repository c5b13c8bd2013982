from fasttree.cli import main

main()
