import os

if __name__ == "__main__":
    from benchmarks.timing import ONE_THREAD

    os.environ |= ONE_THREAD  # NumPy reads these when it is imported, which is next
    from benchmarks.cli import main

    main()
