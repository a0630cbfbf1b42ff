"""A cheap wait for loops that run at an interval, and sooner when they are told to."""

import asyncio


class TimedEvent(asyncio.Event):
    """An event that a timer sets if nobody else has. Timing a wait out by cancelling it would cost far more."""

    async def wait_until(self, deadline: float) -> None:
        """`deadline` is an `anyio.current_time()`."""
        timer = asyncio.get_running_loop().call_at(deadline, self.set)
        try:
            await self.wait()
        finally:
            timer.cancel()
