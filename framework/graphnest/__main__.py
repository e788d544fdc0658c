"""`python -m graphnest`."""

from graphnest.cli import main

if __name__ == "__main__":
    main()
