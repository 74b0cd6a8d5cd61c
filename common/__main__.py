"""`python -m dragoman`, which is also how torchrun starts it."""

from dragoman.cli import main

main()
