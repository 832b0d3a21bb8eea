from lodger.program import main

main()
