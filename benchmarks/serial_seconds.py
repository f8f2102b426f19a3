"""Run a command, and print how long its main thread worked alone, imports included: python serial_seconds.py run ..."""

import sys
import threading
import time

BEGAN = time.perf_counter()


def main():
    from umapcli.cli.main import execute
    from umapcli.numerics import parallel

    each = parallel.each
    shared_seconds = []

    def timed_each(function, items):
        is_shared = (
            threading.current_thread() is threading.main_thread() and min(parallel.thread_count(), len(items)) > 1
        )
        began = time.perf_counter()
        results = each(function, items)
        shared_seconds.append(is_shared * (time.perf_counter() - began))
        return results

    parallel.each = timed_each
    execute(sys.argv[1:])
    print(time.perf_counter() - BEGAN - sum(shared_seconds))


if __name__ == "__main__":
    main()
