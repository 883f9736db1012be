from typing import final

@final
class Profiler:
    def totals(self) -> list[tuple[str, int, int | None, int, float]]: ...
