from curriculum_search.cli import main

main()
