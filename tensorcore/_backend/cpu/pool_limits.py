"""Lets threadpoolctl, if it is installed, cap the thread pool."""

from collections.abc import Callable

from tensorcore._core.policy import environment
from tensorcore._core.policy.snapshot import current_policy


class _Threads(int):
    """A thread count that remembers the cap behind it.

    threadpoolctl lifts a limit by setting the count that it read before. That must put back the
    old cap, and not freeze whatever the policy's `threads` was at the time.
    """

    cap: int


def register_pool(set_cap: Callable[[int], None]) -> None:
    try:
        from threadpoolctl import LibController, register
    except ImportError:
        return

    class Pool(LibController):  # type: ignore[misc]
        user_api = internal_api = "tensorcore"
        filename_prefixes = ("runtime.",)
        check_symbols = ("tensorcore_thread_pool",)

        def get_num_threads(self) -> int:
            threads = _Threads(current_policy("cpu").threads)
            threads.cap = environment.thread_cap
            return threads

        def set_num_threads(self, num_threads: int) -> None:
            cap = num_threads.cap if isinstance(num_threads, _Threads) else num_threads
            environment.thread_cap = max(1, min(cap, environment.MAX_THREADS))
            set_cap(environment.thread_cap)

        def get_version(self) -> None:
            return None

    register(Pool)
